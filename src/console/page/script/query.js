// The Query page. There is one for the life of the tab, so a live query goes on while the other pages are looked at.

import { explain, poll, send, sqlName } from "./api.js";
import { empty, fill, filterBox, h, heading, matches, set } from "./dom.js";
import { coloured, editor } from "./editor.js";
import { count, duration, some } from "./format.js";
import { isNumber, Result, ROWS_MAX, valueIn } from "./result.js";
import { seriesChart } from "./series.js";
import { table } from "./table.js";

const DRAW_MS = 200;
const LISTED_MAX = 200;
const MESSAGES_MAX = 100;
const TABS = ["Table", "Chart", "Changes"];
const EXAMPLE = `CREATE SOURCE IF NOT EXISTS readings (sensor text, value int, ts timestamptz, WATERMARK FOR ts AS ts)
  WITH (connector = 'generator', rate = 50, distinct = 4, retention = '1 hour');

CREATE MATERIALIZED VIEW IF NOT EXISTS per_second AS
SELECT window_start, sensor, sum(value) AS total
FROM TUMBLE(readings, ts, INTERVAL '1 second') GROUP BY window_start, sensor EMIT ON WINDOW CLOSE;

SELECT * FROM per_second ORDER BY window_start DESC LIMIT 240;`;

const sql = editor();
const live = h("input", { type: "checkbox", role: "switch", checked: true });
const stopButton = h("button", { type: "button", disabled: true, click: () => running?.abort() }, "Stop");
const status = h("span", { class: "status" });
const messages = h("div", { class: "messages", role: "log" });
const panel = h("div", { class: "panel" }, welcome());
const tabs = TABS.map((name) => h("button", { type: "button", disabled: true, click: () => choose(name) }, name));

/** @type {AbortController | undefined} */
let running;
/** @type {ReturnType<typeof present> | undefined} */
let shown;
let tab = "Table";

function welcome() {
  const button = h("button", { type: "button", click: () => draft(EXAMPLE) }, "Write an example with generated rows");
  return empty("Results stay up to date", "Run a query, or pick a stream, table or view from the list.", button);
}

/** Puts SQL in the editor, for the user to run. @param {string} text */
export function draft(text) {
  sql.write(text);
  location.hash = "#/query";
  sql.focus();
}

/** SQL with a button that takes it to the editor. @param {string} text */
export const sample = (text) =>
  h(
    "div",
    { class: "sample" },
    h("pre", {}, coloured(text)),
    h("button", { type: "button", click: () => draft(text) }, "Open in the editor"),
  );

/** Shows a relation's rows. @param {string} name @param {boolean} isStream */
export async function browse(name, isStream) {
  const relation = await sqlName(name);
  draft(isStream ? `SUBSCRIBE ${relation} WITH (SNAPSHOT = false);` : `SELECT * FROM ${relation};`);
  await run();
}

/** @param {import("./api.js").Column[]} columns @param {string} nothing */
function grid(columns, nothing) {
  /** @type {import("./table.js").Field<import("./result.js").Values>[]} */
  const fields = columns.map((column, at) => ({
    title: column.name,
    about: column.type,
    style: isNumber(column) ? "number code" : "code",
    value: (row) => valueIn(column, row[at]),
    show: (_, row) => row[at] ?? h("i", { class: "faint" }, "NULL"),
  }));
  return table(fields, () => empty("No rows", nothing));
}

/** @param {Result} result */
function present(result) {
  const nothing = result.isSubscription ? "They will appear here as they are committed." : "The query returned none.";
  const [rows, plot, changes] = [
    grid(result.columns, nothing),
    seriesChart(result.columns),
    grid(result.changeColumns, nothing),
  ];
  let timer = 0;
  function draw() {
    clearTimeout(timer);
    timer = 0;
    if (!panel.isConnected || document.hidden) return;
    const [all, view] = [result.rows(), tab === "Chart" ? plot : tab === "Table" ? rows : changes];
    if (panel.firstChild !== view.element) panel.replaceChildren(view.element);
    view.show(view === changes ? result.changes : all);
    fill(
      size,
      some(all.length, "row"),
      result.isTruncated && h("b", { class: "warn" }, ` (only ${count(ROWS_MAX)} are kept)`),
    );
  }
  function close() {
    clearTimeout(timer);
    plot.close();
  }
  if ((tab === "Changes" && !result.isSubscription) || (tab === "Chart" && !plot.isPossible)) tab = "Table";
  return { result, draw, close, drawSoon: () => (timer ||= setTimeout(draw, DRAW_MS)) };
}
const size = h("span", { class: "faint" });

/** @param {string} name */
function choose(name) {
  tab = name;
  for (const [at, button] of tabs.entries()) {
    const isOff = !shown || (TABS[at] === "Changes" && !shown.result.isSubscription);
    set(button, { "aria-pressed": String(TABS[at] === tab), disabled: isOff });
  }
  shown?.draw();
}

/** @param {string} text @param {string} tone */
const say = (text, tone) => fill(status, h("span", { class: `badge ${tone}` }, text));

/** @param {import("./api.js").Message} message @param {string} text The SQL that it is about. */
function report({ error, warning, notice, tag, code, detail, hint, line, column = 1 }, text) {
  const place = line && `${text.split("\n")[line - 1] ?? ""}\n${" ".repeat(column - 1)}^`;
  messages.append(
    h(
      "div",
      { class: `message ${error ? "bad" : warning ? "warn" : notice ? "plain" : "tag"}` },
      h("strong", {}, error ?? warning ?? notice ?? tag),
      error && code && h("span", { class: "faint" }, ` (${code})`),
      ...[detail, hint].map((more) => more && h("p", {}, more)),
      place ? h("pre", {}, place) : null,
    ),
  );
  if (messages.children.length > MESSAGES_MAX) messages.firstChild?.remove();
  messages.scrollTop = messages.scrollHeight;
}

/** @param {string} text @param {AbortSignal} signal @returns {Promise<boolean>} Whether it succeeded. */
async function follow(text, signal) {
  let hasRows = false;
  for await (const message of send(text, `text=true&rows_max=${ROWS_MAX}&live=${live.checked}`, signal)) {
    signal.throwIfAborted();
    if (message.columns) {
      shown?.close();
      [shown, hasRows] = [present(new Result(message)), true];
      choose(tab);
      if (message.subscription) say("Live", "good");
      if (message.not_live) report({ notice: `Run once, as it cannot be kept up to date: ${message.not_live}` }, text);
    } else if (message.rows) {
      if (shown?.result.add(message.rows)) shown.drawSoon();
    } else if (message.tag && hasRows && shown) {
      shown.result.isTruncated ||= message.truncated ?? false;
      shown.draw();
      hasRows = false;
    } else {
      report(message, text);
      if (message.error && messages.querySelector(".tag"))
        report({ tag: "What was not committed by then is rolled back." }, text);
      if (message.error) return false;
    }
  }
  return true;
}

async function run() {
  const [text, controller, started] = [sql.text(), new AbortController(), performance.now()];
  if (!text.trim()) return sql.focus();
  running?.abort();
  shown?.close();
  [running, shown, stopButton.disabled] = [controller, undefined, false];
  for (const element of [messages, panel, size]) fill(element);
  choose(tab);
  say("Running", "plain");
  const hasSucceeded = await follow(text, controller.signal).catch((error) => {
    if (!controller.signal.aborted) report({ error: explain(error) }, text);
  });
  if (running !== controller) return;
  if (controller.signal.aborted) say("Stopped", "plain");
  else if (hasSucceeded) say(`Done in ${duration(performance.now() - started)}`, "plain");
  else say("Failed", "bad");
  controller.abort();
  if (document.activeElement === stopButton) sql.focus();
  stopButton.disabled = true;
}

/** @param {AbortSignal} signal */
function relations(signal) {
  /** @type {import("./api.js").Row[][]} */
  let lists = [];
  const titles = ["Streams", "Tables", "Materialized views", "Views"];
  const [filter, list] = [filterBox("Find a relation", draw), h("div")];
  function draw() {
    const groups = lists.map((rows, kind) => {
      const names = rows.map((row) => row.name).filter((name) => matches(name, filter));
      const buttons = names
        .slice(0, LISTED_MAX)
        .map((name) =>
          h("button", { type: "button", class: "quiet", title: name, click: () => browse(name, kind === 0) }, name),
        );
      const rest =
        names.length > LISTED_MAX && h("p", { class: "faint" }, `and ${count(names.length - LISTED_MAX)} more`);
      return names.length > 0 && h("section", {}, h("h3", {}, titles[kind]), ...buttons, rest);
    });
    fill(
      list,
      ...groups,
      !groups.some(Boolean) &&
        h(
          "p",
          { class: "faint" },
          filter.value ? "None has that name." : "Your streams, tables and views will be listed here.",
        ),
    );
  }
  poll(titles.map((title) => `SHOW ${title}`).join(";"), signal, (results) => {
    lists = results;
    draw();
  });
  return h("aside", { class: "card relations", "aria-label": "Relations" }, filter, list);
}

/** @param {KeyboardEvent} event */
function keydown(event) {
  if (event.key === "Escape") running?.abort();
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  run();
}

const runButton = h("button", { type: "button", class: "primary", click: run }, "Run ", h("kbd", {}, "Ctrl ↵"));
const switchLabel = h("label", { title: "Keep the result of the last query up to date" }, live, "Live");
const work = h(
  "div",
  { class: "work", keydown },
  h("section", { class: "card" }, sql.element, h("footer", {}, runButton, stopButton, switchLabel)),
  h(
    "section",
    { class: "card result", "aria-label": "Result" },
    h("header", {}, h("div", { class: "tabs" }, ...tabs), size, set(status, { role: "status" })),
    messages,
    panel,
  ),
);
document.addEventListener("visibilitychange", () => shown?.draw());

/** @type {import("./main.js").Page} */
export function queryPage(main, signal) {
  main.append(
    heading("Query", "Each run is one transaction. With Live on, its last query then stays up to date."),
    h("div", { class: "split" }, work, relations(signal)),
  );
  shown?.draw();
}
