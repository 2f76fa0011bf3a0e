// For the benchmark: `node watch.js ADDRESS SQL` keeps a page of the console open until its input is closed.

import assert from "node:assert/strict";
import { once } from "node:events";
import { launch, newPage, runInEditor } from "./harness.js";

const [address, sql] = process.argv.slice(2);
const browser = await launch();
const { page, faults } = await newPage(browser, new URL(address).origin);
await page.goto(address);
if (address.endsWith("query")) await runInEditor(page, sql);
await page.locator("td, .node, .tile").first().waitFor();
console.log("open");

await once(process.stdin.resume(), "end");
await page.waitForRequest(/sql/);
assert.deepEqual(await page.locator(".message.bad:visible").allTextContents(), []);
if (address.endsWith("query")) assert.equal(await page.locator(".status").textContent(), "Live");
assert.deepEqual(faults, []);
await browser.close();
