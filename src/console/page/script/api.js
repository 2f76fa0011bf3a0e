// All that the page asks of the server is SQL, by POST /sql.
//
// The login goes with each request and is kept for this tab alone. The browser is never given it as a cookie or a
// credential, so it cannot send it on behalf of another site.

import { fill, find, set } from "./dom.js";

/** @typedef {{name: string, type: string}} Column */
/** @typedef {{column: number, descending: boolean, nulls_first: boolean}} SortKey */
/** @typedef {Record<string, any>} Row */
/**
 * @typedef {object} Message One line of an answer.
 * @property {Column[]} [columns]
 * @property {boolean} [subscription]
 * @property {{order: SortKey[]}} [live]
 * @property {string} [not_live]
 * @property {any[][]} [rows]
 * @property {string} [tag]
 * @property {boolean} [truncated]
 * @property {string} [error]
 * @property {string} [warning]
 * @property {string} [notice]
 * @property {string} [code]
 * @property {string | null} [detail]
 * @property {string | null} [hint]
 * @property {number} [line]
 * @property {number} [column]
 */

const POLL_MS = 1000;
/** The server's work grows with the rows, so the pause does too, which bounds the share of a core that it takes. */
const POLL_MS_PER_ROW = 1;

/** @type {Promise<void> | undefined} */
let asking;

/** Requests that are refused together wait for one answer. */
function askForLogin() {
  asking ??= new Promise((resolve) => {
    const dialog = /** @type {HTMLDialogElement} */ (find("#login"));
    const form = /** @type {HTMLFormElement} */ (find("#login form"));
    find("#login-failed").hidden = !sessionStorage.getItem("login");
    form.onsubmit = () => {
      const fields = new FormData(form);
      const login = new TextEncoder().encode(`${fields.get("user")}:${fields.get("password")}`);
      sessionStorage.setItem("login", `Basic ${btoa(String.fromCharCode(...login))}`);
      form.reset();
      asking = undefined;
      resolve();
    };
    dialog.showModal();
  });
  return asking;
}

/** @param {string} sql @param {string} options @param {AbortSignal} [signal] */
async function post(sql, options, signal) {
  for (;;) {
    const login = sessionStorage.getItem("login");
    const headers = login ? { Authorization: login } : undefined;
    const response = await fetch(`sql?${options}`, { method: "POST", body: sql, credentials: "omit", headers, signal });
    if (response.status !== 401) {
      find("#log-out").hidden = !login;
      return response;
    }
    if (login === sessionStorage.getItem("login")) await askForLogin();
  }
}

/** @param {string | null} trouble */
function showConnection(trouble) {
  fill(set(find("#connection"), { class: trouble ? "bad" : "good" }), trouble ? "Not connected" : location.host);
  fill(set(find("#trouble"), { hidden: !trouble }), trouble);
}

/**
 * @param {string} sql
 * @param {string} options
 * @param {AbortSignal} [signal] Cancels the statement.
 * @returns {AsyncGenerator<Message>}
 */
export async function* send(sql, options, signal) {
  const response = await post(sql, options, signal);
  if (!response.ok) return yield await response.json();
  showConnection(null);
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = piece.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop() ?? "";
    for (const line of lines) if (line) yield JSON.parse(line);
  }
}

/** The rows of each statement, by column name. @param {string} sql @param {AbortSignal} [signal] */
export async function query(sql, signal) {
  /** @type {Row[][]} */
  const results = [];
  let names = [""];
  for await (const { columns, rows = [], error } of send(sql, "", signal)) {
    if (error) throw new Error(error);
    if (columns) {
      names = columns.map((column) => column.name);
      results.push([]);
    }
    for (const row of rows) results.at(-1)?.push(Object.fromEntries(row.map((value, at) => [names[at], value])));
  }
  return results;
}

/** @param {unknown} error What a request has thrown. */
export const explain = (error) =>
  error instanceof TypeError ? "The server cannot be reached." : String(/** @type {Error} */ (error).message);

/**
 * Runs `sql` again and again while the tab is in view, until `signal` aborts.
 * @param {string} sql
 * @param {AbortSignal} signal
 * @param {(results: Row[][]) => void} show
 */
export async function poll(sql, signal, show) {
  while (!signal.aborted) {
    const results = await query(sql, signal).catch((error) => {
      if (!signal.aborted) showConnection(`${explain(error)} What is shown may be out of date. Trying again…`);
    });
    if (results && !signal.aborted) show(results);
    await new Promise((resolve) => setTimeout(resolve, POLL_MS + POLL_MS_PER_ROW * (results?.flat().length ?? 0)));
    if (document.hidden) {
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
  }
}

/** @param {string} text */
export const literal = (text) => `'${text.replaceAll("'", "''")}'`;

/** @param {string} name */
const quoted = (name) => `"${name.replaceAll('"', '""')}"`;

/** @param {string} name As the schema `weir` lists it: bare, after its schema and a dot unless that is `public`. */
export async function sqlName(name) {
  const dot = name.indexOf(".");
  const spellings = [quoted(name)];
  if (/^[a-z_][a-z0-9_]*$/.test(name)) spellings.unshift(name);
  if (dot > 0) spellings.push(`${quoted(name.slice(0, dot))}.${quoted(name.slice(dot + 1))}`);
  // The server knows best which words are reserved, and whether a dot is part of the name.
  for (const spelling of spellings) {
    const plan = await query(`EXPLAIN SELECT 1 FROM ${spelling}`).catch(() => null);
    if (plan) return spelling;
  }
  return quoted(name);
}
