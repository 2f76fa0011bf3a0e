// The Errors page. To list late rows reads the streams, so the lists are loaded on request; only the counts are live.

import { explain, poll, query } from "./api.js";
import { card, empty, fill, h, heading, tile } from "./dom.js";
import { count, sum } from "./format.js";
import { field, figure, table } from "./table.js";

const LISTED_MAX = 500;
const FIELDS = [
  field("Relation", "relation"),
  figure("Position", "pos"),
  field("Reason", "reason", undefined, "wide"),
  field("Row", "data", undefined, "wide code"),
];

/** @param {string} title @param {string} relation @param {string} about @param {AbortSignal} signal */
function incidents(title, relation, about, signal) {
  const [list, remark] = [
    table(FIELDS, () => empty(`No ${title.toLowerCase()}`, about)),
    h("span", { class: "faint" }),
  ];
  async function load() {
    fill(remark, "Loading…");
    try {
      const [rows] = await query(`SELECT * FROM weir.${relation} ORDER BY pos DESC LIMIT ${LISTED_MAX}`, signal);
      list.show(rows);
      fill(
        remark,
        `${rows.length === LISTED_MAX ? `The latest ${LISTED_MAX}, as` : "As"} of ${new Date().toISOString().slice(11, 19)} UTC`,
      );
    } catch (error) {
      fill(remark, explain(error));
    }
  }
  load();
  return card(title, list.element, remark, h("button", { type: "button", click: load }, "Refresh"));
}

/** @type {import("./main.js").Page} */
export function errorsPage(main, signal) {
  const tiles = h("div", { class: "tiles" });
  main.append(
    heading("Errors", "No row is left out unseen."),
    tiles,
    incidents(
      "Failed rows",
      "errors",
      "Records that a source cannot decode, and rows on which a view's expression fails, are listed here.",
      signal,
    ),
    incidents(
      "Late rows",
      "late_rows",
      "Rows that arrive behind their stream's watermark are listed here, while they are retained.",
      signal,
    ),
  );
  poll(
    "SELECT rows_late, rows_rejected FROM weir.streams; SELECT rows_late, rows_failed FROM weir.views",
    signal,
    ([streams, views]) => {
      /** @param {string} label @param {import("./api.js").Row[]} rows @param {string} column @param {string} colour */
      const total = (label, rows, column, colour) => {
        const found = sum(rows, (row) => row[column]);
        return tile(label, count(found), found > 0 ? colour : "");
      };
      fill(
        tiles,
        total("Failing in views", views, "rows_failed", "bad"),
        total("Rejected by streams", streams, "rows_rejected", "warn"),
        total("Arrived late", streams, "rows_late", "warn"),
        total("Too late for a view", views, "rows_late", "warn"),
      );
    },
  );
}
