// The rows of one result. Those of a subscription are folded from its changes, at each progress row if it has any, so
// that half a commit is never shown.

import { seconds } from "./format.js";
import { compare } from "./table.js";

/** @typedef {(string | null)[]} Values As psql shows them. */

export const ROWS_MAX = 10_000;
const PENDING_MAX = 10 * ROWS_MAX;
const CHANGES_KEPT = 500;

/** @param {import("./api.js").Column} column */
export const isNumber = ({ type }) => /^(smallint|integer|bigint|real|double precision|numeric(\(.*\))?)$/.test(type);

/** @param {import("./api.js").Column} column */
export const isTime = ({ type }) => /^(date|timestamp .* zone)$/.test(type);

/** What a value is sorted and plotted by. @param {import("./api.js").Column} column @param {string | null} text */
export function valueIn(column, text) {
  if (text === null) return null;
  if (isTime(column)) return text.endsWith("infinity") ? Number(text.replace("i", "I")) : seconds(text);
  if (!isNumber(column)) return text;
  return /^-?\d{16,}$/.test(text) ? BigInt(text) : Number(text);
}

export class Result {
  /** @type {Values[]} */
  #plain = [];
  /** @type {Map<string, {values: Values, copies: number}>} In order of arrival. */
  #folded = new Map();
  /** @type {Values[]} */
  #pending = [];
  /** @type {Values[]} The latest first, with `_pos` and `_diff`. */
  changes = [];
  /** @type {string | null} That of the last commit that is shown. */
  position = null;
  isTruncated = false;

  /** @param {import("./api.js").Message} head */
  constructor({ columns = [], subscription = false, live }) {
    this.isSubscription = subscription;
    this.changeColumns = columns;
    this.columns = subscription ? columns.slice(2) : columns;
    this.order = live?.order;
  }

  /** Says whether there is anything new to show. @param {Values[]} rows */
  add(rows) {
    if (!this.isSubscription) return this.#plain.push(...rows) > 0;
    let hasChanged = false;
    for (const row of rows) {
      if (row[1] !== "0") this.#pending.push(row);
      else hasChanged = this.#fold(row[0]) || hasChanged;
    }
    if (this.#pending.length > PENDING_MAX) {
      throw new Error("The result is too large to follow here. Add a LIMIT or an aggregate, or turn Live off.");
    }
    return this.order ? hasChanged : this.#fold(rows[rows.length - 1][0]) || hasChanged;
  }

  /** @param {string | null} position */
  #fold(position) {
    const [pending, isFirst] = [this.#pending, this.position === null];
    for (const [, diff, ...values] of pending) {
      const key = JSON.stringify(values);
      const copies = (this.#folded.get(key)?.copies ?? 0) + Number(diff);
      if (copies > 0) this.#folded.set(key, { values, copies });
      else this.#folded.delete(key);
    }
    for (const oldest of this.#folded.keys()) {
      if (this.#folded.size <= ROWS_MAX) break;
      this.isTruncated = this.#folded.delete(oldest);
    }
    this.changes = [...pending.slice(-CHANGES_KEPT).reverse(), ...this.changes].slice(0, CHANGES_KEPT);
    [this.#pending, this.position] = [[], position];
    return pending.length > 0 || isFirst;
  }

  /** Without an ORDER BY, a subscription's are sorted by all columns, to hold them still: times the latest first. */
  rows() {
    if (!this.isSubscription) return this.#plain;
    const rest = this.columns.map((it, column) => ({ column, descending: isTime(it), nulls_first: false }));
    const order = [...(this.order ?? []), ...rest];
    const keyed = [...this.#folded.values()].map((row) => ({
      ...row,
      keys: order.map(({ column }) => valueIn(this.columns[column], row.values[column])),
    }));
    keyed.sort((a, b) =>
      order.reduce((found, it, at) => found || compare(a.keys[at], b.keys[at], it.descending, it.nulls_first), 0),
    );
    /** @type {Values[]} */
    const rows = [];
    for (const { values, copies } of keyed) {
      this.isTruncated ||= rows.length + copies > ROWS_MAX;
      rows.push(...Array(Math.min(copies, ROWS_MAX - rows.length)).fill(values));
    }
    return rows;
  }
}
