// Chromium as it is installed, pages that note whatever goes wrong in them, and servers.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { chromium } from "playwright-core";

const PATIENCE_MS = 120_000;

export function launch() {
  const places = process.env.PATH.split(delimiter).map((directory) => join(directory, "chromium"));
  const executablePath = process.env.CHROMIUM ?? places.find(existsSync);
  if (!executablePath) throw new Error("Put chromium on PATH, or set CHROMIUM to it.");
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/** `faults` gathers exceptions, breaches of the page's policy, and requests to anywhere but `origin`. */
export async function newPage(browser, origin, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1360, height: 860 }, ...options });
  const faults = [];
  page.setDefaultTimeout(PATIENCE_MS);
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (said) => /Content Security Policy|Trusted/.test(said.text()) && faults.push(said.text()));
  page.on("request", (request) => request.url().startsWith(origin) || faults.push(request.url()));
  return { page, faults };
}

export async function runInEditor(page, sql) {
  const editor = page.getByRole("textbox", { name: "SQL" });
  await editor.fill(sql);
  await editor.press("Control+Enter");
}

/** A `weir` on free ports, with a data directory that outlives its restarts. */
export async function startServer(password = "") {
  const data = await mkdtemp(join(tmpdir(), "weir-test-"));
  const server = { origin: "", start, kill, sql, remove };
  let child;

  async function start() {
    const http = server.origin ? new URL(server.origin).host : "127.0.0.1:0";
    const flags = ["serve", "--data", data, "--workers", "2", "--listen", "127.0.0.1:0", "--http", http];
    child = spawn(process.env.CONSOLE_TEST_SERVER, flags, { env: { WEIR_PASSWORD: password } });
    let log = "";
    await new Promise((resolve, reject) => {
      child.stderr.on("data", (text) => {
        log += text;
        if (log.includes("listening on")) resolve();
      });
      child.on("exit", () => reject(new Error(log)));
    });
    server.origin = log.match(/http:\/\/[^/]+/)[0];
  }

  async function kill() {
    if (child.kill("SIGKILL")) await once(child, "exit");
  }

  /** The rows of all its statements. */
  async function sql(body) {
    const headers = { Authorization: `Basic ${Buffer.from(`weir:${password}`).toString("base64")}` };
    const answer = await (await fetch(`${server.origin}/sql`, { method: "POST", headers, body })).text();
    const messages = answer.split("\n").filter(Boolean).map(JSON.parse);
    if (messages.at(-1).error) throw new Error(messages.at(-1).error);
    return messages.flatMap((message) => message.rows ?? []);
  }

  async function remove() {
    await kill();
    await rm(data, { recursive: true });
  }

  await start();
  return server;
}

/** Waits until `read` gives `expected`. */
export async function eventually(read, expected) {
  const deadline = Date.now() + PATIENCE_MS;
  while (Date.now() < deadline && !isDeepStrictEqual(await read(), expected)) await setTimeout(50);
  if (Date.now() >= deadline) assert.deepEqual(await read(), expected);
}
