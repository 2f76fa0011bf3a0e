// The page of one view. The server keeps no history of its latency, so the charts start when the page is opened.

import { explain, literal, poll, query, sqlName } from "./api.js";
import { chart } from "./chart.js";
import { badge, card, empty, fill, h, heading, link, set, tile, tone } from "./dom.js";
import { coloured } from "./editor.js";
import { bytes, count, duration, percent, time } from "./format.js";
import { browse } from "./query.js";
import { field, figure, table } from "./table.js";

const SAMPLES_KEPT = 600;
const GAPS_LISTED = 200;

/** @param {import("./api.js").Row} gap */
const repairOf = (gap) =>
  gap.repaired ? "repaired" : gap.given_up ? `given up: ${gap.given_up}` : "waiting for repair";

/** @type {import("./main.js").Page} */
export function viewPage(main, signal, name) {
  /** @type {import("./api.js").Row[]} */
  const samples = [];
  const [latency, kept] = [chart("Latency over time", duration), chart("Share of rows kept over time", percent, 1.05)];
  signal.addEventListener("abort", latency.close);
  signal.addEventListener("abort", kept.close);
  const gaps = table(
    [
      field("Window", "window_start", time),
      field("Positions", "from_pos", (from, gap) => `${from} to ${gap.to_pos}`),
      figure("Rows shed", "rows_shed"),
      { title: "Repair", value: repairOf, show: badge },
      field("", "given_up", undefined, "wide"),
    ],
    () => empty("No gaps", "A view that sheds lists here what it has skipped, and repairs that when the load falls."),
  );
  const [tiles, alarm, definition] = [h("div", { class: "tiles" }), h("div"), h("pre", { class: "definition" })];
  const outcome = h("span", { class: "faint", role: "status" });
  const repairButton = h("button", { type: "button", disabled: true, click: repair }, "Repair now");
  const body = h(
    "div",
    { class: "column" },
    alarm,
    tiles,
    h("div", { class: "pair" }, card("Latency", latency.element), card("Rows kept", kept.element)),
    card("Gaps", gaps.element, outcome, repairButton),
    card("Definition", definition),
  );
  const missing = set(
    empty("There is no such view", "It may have been dropped or renamed.", link("views", "", "All views")),
    { hidden: true },
  );
  const rowsButton = h("button", { type: "button", click: () => browse(name, false) }, "Show its rows");
  main.append(
    heading(
      name,
      "A materialized view",
      rowsButton,
      set(link("graph", name, "Show in the graph"), { class: "button" }),
    ),
    body,
    missing,
  );

  async function repair() {
    fill(outcome, "Repairing…");
    fill(outcome, await query(`ALTER MATERIALIZED VIEW ${await sqlName(name)} REPAIR`).then(() => "", explain));
  }

  async function loadDefinition() {
    const shown = await query(`SHOW CREATE MATERIALIZED VIEW ${await sqlName(name)}`).catch(() => null);
    if (shown) fill(definition, coloured(shown[0][0].create_sql));
  }

  // The server reports on all views in any case, and to get them all sets the pace of asking.
  const sql = `SELECT * FROM weir.views;
    SELECT * FROM weir.gaps WHERE view = ${literal(name)} ORDER BY repaired, from_pos DESC, window_start DESC LIMIT ${GAPS_LISTED}`;
  poll(sql, signal, ([views, listed]) => {
    const view = views.find((it) => it.name === name);
    [body.hidden, missing.hidden] = [!view, Boolean(view)];
    if (!view) return;
    if (!definition.firstChild) loadDefinition();
    const [status, cause] = view.status.split(/: (.*)/s);
    const advice = status === "failed" ? link("errors", "", "See the rows on which it fails.") : cause;
    fill(alarm, advice && h("p", { class: "message bad" }, advice));
    const isLate = view.latency_target_ms !== null && view.latency_p99_ms > view.latency_target_ms;
    fill(
      tiles,
      tile("Status", status, tone(status)),
      tile("Latency, p99", duration(view.latency_p99_ms), isLate ? "bad" : ""),
      tile("Target", duration(view.latency_target_ms)),
      tile("Rows kept", percent(view.share_kept), view.share_kept < 1 ? "warn" : ""),
      tile("Rows shed", count(view.rows_shed)),
      tile("Late rows", count(view.rows_late)),
      tile("State", bytes(view.state_bytes)),
    );

    samples.push({ ...view, at: Date.now() / 1000 });
    if (samples.length > SAMPLES_KEPT) samples.shift();
    /** @param {string} column */
    const along = (column) => samples.map((it) => it[column]);
    const target =
      view.latency_target_ms === null ? [] : [{ label: "target", values: along("latency_target_ms"), isLimit: true }];
    latency.show(along("at"), [
      { label: "p99", values: along("latency_p99_ms") },
      { label: "p50", values: along("latency_p50_ms") },
      { label: "lag", values: along("lag_ms") },
      ...target,
    ]);
    kept.show(along("at"), [{ label: "kept", values: along("share_kept") }]);
    gaps.show(listed);
    repairButton.disabled = !listed.some((gap) => !gap.repaired && !gap.given_up);
  });
}
