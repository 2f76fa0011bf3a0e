// The Views page: every materialized view, with its latency against its target.

import { poll } from "./api.js";
import { badge, card, empty, fill, filterBox, h, heading, link, matches, meter, tile, tone } from "./dom.js";
import { bytes, count, duration, percent, sum } from "./format.js";
import { sample } from "./query.js";
import { field, figure, table } from "./table.js";

export const FIRST_VIEW = `CREATE STREAM IF NOT EXISTS clicks (page text, ts timestamptz DEFAULT now());
CREATE MATERIALIZED VIEW hits AS SELECT page, count(*) FROM clicks GROUP BY page;`;
const SQL = `SELECT * FROM weir.views ORDER BY name;
  SELECT view, count(*) AS gaps FROM weir.gaps WHERE NOT repaired GROUP BY view`;
/** Views in trouble come first. */
const URGENCY = ["bad", "warn"];

/** @param {number | null} p99 @param {import("./api.js").Row} view */
function latency(p99, { latency_target_ms: target }) {
  if (p99 === null || target === null) return duration(p99);
  return meter(p99 / target, duration(p99), p99 > target ? "bad" : "good");
}

/** @type {import("./main.js").Page} */
export function viewsPage(main, signal) {
  /** @type {import("./api.js").Row[]} */
  let views = [];
  const list = table(
    [
      field("View", "name", (name) => link("views", name)),
      field("Status", "status", badge),
      figure("Latency, p50", "latency_p50_ms", duration),
      figure("p99", "latency_p99_ms", latency),
      figure("Target", "latency_target_ms", duration),
      figure("Rows kept", "share_kept", (share) => (share < 1 ? meter(share, percent(share), "warn") : "all")),
      figure("Gaps", "gaps"),
      figure("Late", "rows_late"),
      figure("Failed", "rows_failed"),
      figure("State", "state_bytes", bytes),
    ],
    () =>
      views.length > 0
        ? empty("No view has that name", "Try a shorter filter.")
        : empty("No views yet", "A materialized view keeps the result of a query up to date.", sample(FIRST_VIEW)),
  );
  const draw = () => list.show(views.filter((view) => matches(view.name, filter)));
  const [filter, tiles] = [filterBox("Find a view", draw), h("div", { class: "tiles" })];
  main.append(
    heading("Views", "Latency runs from a commit's arrival until its effect can be read.", filter),
    tiles,
    card("Materialized views", list.element),
  );

  poll(SQL, signal, ([rows, gaps]) => {
    const gapsOf = new Map(gaps.map((row) => [row.view, row.gaps]));
    const groups = Map.groupBy(rows, (view) => URGENCY.find((it) => it === tone(view.status)));
    views = [...URGENCY, undefined]
      .flatMap((it) => groups.get(it) ?? [])
      .map((view) => ({ ...view, gaps: gapsOf.get(view.name) ?? 0 }));
    /** @param {string} label @param {string} status @param {string} colour */
    const having = (label, status, colour) => {
      const found = rows.filter((view) => view.status.startsWith(status)).length;
      return tile(label, count(found), found > 0 ? colour : "");
    };
    fill(
      tiles,
      tile("Views", count(rows.length)),
      having("Missing their target", "missing", "bad"),
      having("Shedding", "shedding", "warn"),
      tile("Gaps not repaired", count(sum(gaps, (row) => row.gaps))),
      having("Failed", "failed", "bad"),
    );
    draw();
  });
}
