// A table that is updated in place, sorts by any column, and draws only its first rows until more are asked for.

import { fill, h, set } from "./dom.js";
import { count } from "./format.js";

/**
 * @template R
 * @typedef {object} Field
 * @property {string} title
 * @property {(row: R) => any} value What it is sorted by.
 * @property {(value: any, row: R) => import("./dom.js").Child} [show]
 * @property {string} [style] A class: `number`, `code` or `wide`.
 * @property {string} [about]
 */

const PAGE_ROWS = 100;

/**
 * As in PostgreSQL, NaN comes after any number.
 * @param {any} a @param {any} b @param {boolean} descending @param {boolean} nullsFirst
 */
export function compare(a, b, descending, nullsFirst = false) {
  if (a == null || b == null) return (Number(a == null) - Number(b == null)) * (nullsFirst ? -1 : 1);
  const order = a < b ? -1 : a > b ? 1 : Number(Number.isNaN(a)) - Number(Number.isNaN(b));
  return descending ? -order : order;
}

/**
 * A column of a system relation.
 * @param {string} title
 * @param {string} name
 * @param {(value: any, row: import("./api.js").Row) => import("./dom.js").Child} [show]
 * @param {string} [style]
 * @returns {Field<import("./api.js").Row>}
 */
export const field = (title, name, show, style) => ({ title, value: (row) => row[name], show, style });

/** @type {typeof field} */
export const figure = (title, name, show = count) => field(title, name, show, "number");

/**
 * @template R
 * @param {Field<R>[]} fields
 * @param {() => Node} whenEmpty
 */
export function table(fields, whenEmpty) {
  /** @type {R[]} */
  let rows = [];
  let [limit, sorted, descending] = [PAGE_ROWS, -1, false];

  const headers = fields.map(({ title, style, about }, at) => {
    const click = () => {
      [sorted, descending] = sorted !== at ? [at, false] : descending ? [-1, false] : [at, true];
      draw();
    };
    return h("th", { scope: "col", class: style }, h("button", { type: "button", title: about, click }, title));
  });
  const body = h("tbody");
  const grid = h("table", { hidden: true }, h("thead", {}, h("tr", {}, ...headers)), body);
  const showMore = () => {
    limit += 4 * PAGE_ROWS;
    draw();
  };
  const more = h("button", { type: "button", class: "more quiet", hidden: true, click: showMore });
  const nothing = h("div", {}, h("p", { class: "empty faint" }, "Loading…"));

  function draw() {
    const by = fields[sorted]?.value;
    const shown = (by ? rows.toSorted((a, b) => compare(by(a), by(b), descending)) : rows).slice(0, limit);
    for (const [at, header] of headers.entries()) {
      set(header, { "aria-sort": at === sorted && (descending ? "descending" : "ascending") });
    }
    while (body.rows.length > shown.length) body.deleteRow(-1);
    while (body.rows.length < shown.length)
      body.append(h("tr", {}, ...fields.map((it) => h("td", { class: it.style }))));
    for (const [line, row] of shown.entries()) {
      for (const [at, { value, show }] of fields.entries()) {
        fill(body.rows[line].cells[at], show ? show(value(row), row) : String(value(row) ?? ""));
      }
    }
    grid.hidden = rows.length === 0;
    fill(nothing, rows.length === 0 && whenEmpty());
    fill(set(more, { hidden: rows.length <= limit }), `Show more of the other ${count(rows.length - limit)}`);
  }

  return {
    element: h("div", { class: "rows" }, grid, more, nothing),
    /** @param {R[]} next */
    show(next) {
      rows = next;
      draw();
    },
  };
}
