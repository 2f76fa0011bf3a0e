// A result as a chart: which columns are the time, the value, its margin of error and the series.
//
// They are guessed from the types and names, and can be changed.

import { chart, LINES_MAX } from "./chart.js";
import { empty, fill, h } from "./dom.js";
import { isNumber, isTime, valueIn } from "./result.js";

const MARGIN_NAME = /^error_margin$|plus_minus$/;
const NONE = -1;

/** @param {import("./api.js").Column[]} columns */
export function seriesChart(columns) {
  /** @param {(column: import("./api.js").Column) => boolean} test */
  const having = (test) => [...columns.keys()].filter((at) => test(columns[at]));
  const [times, numbers] = [having(isTime), having(isNumber)];
  if (times.length === 0 || numbers.length === 0) {
    const advice = "A chart needs a column of times and one of numbers, such as window_start and count(*).";
    return { element: empty("Nothing to plot", advice), isPossible: false, show() {}, close() {} };
  }

  /** @type {import("./result.js").Values[]} */
  let rows = [];
  /** @param {string} label @param {number[]} choices @param {number | undefined} guess */
  function picker(label, choices, guess = NONE) {
    const options = choices.map((at) =>
      h("option", { value: at, selected: at === guess }, columns[at]?.name ?? "none"),
    );
    const select = h("select", { change: draw, "aria-label": label }, ...options);
    return { element: h("label", {}, label, select), chosen: () => Number(select.value) };
  }
  const marginGuess = numbers.slice(1).find((at) => MARGIN_NAME.test(columns[at].name));
  const time = picker("Time", times, times[0]);
  const value = picker("Value", numbers, marginGuess ? numbers[numbers.indexOf(marginGuess) - 1] : numbers[0]);
  const margin = picker("± margin", [NONE, ...numbers], marginGuess);
  const split = picker(
    "A line for each",
    [NONE, ...having((it) => !isTime(it))],
    having((it) => /^(text|char|uuid)/.test(it.type))[0],
  );
  const [plot, remark] = [chart("The result over time"), h("span", { class: "faint" })];

  function draw() {
    /** @param {import("./result.js").Values} row @param {number} at */
    const number = (row, at) => {
      const found = Number(valueIn(columns[at], row[at]) ?? Number.NaN);
      return Number.isFinite(found) ? found : null;
    };
    const groups = Map.groupBy(rows, (row) =>
      split.chosen() === NONE ? columns[value.chosen()].name : (row[split.chosen()] ?? "NULL"),
    );
    const labels = [...groups.keys()].sort().slice(0, LINES_MAX);
    const byTime = labels.map((label) => Map.groupBy(groups.get(label) ?? [], (row) => number(row, time.chosen())));
    const xs = [...new Set(byTime.flatMap((it) => [...it.keys()]))].filter((at) => at !== null).sort((a, b) => a - b);
    const lines = labels.map((label, line) => {
      /** @param {number} column */
      const along = (column) =>
        xs.map((at) => byTime[line].get(at)?.[0]).map((row) => (row ? number(row, column) : null));
      return {
        label,
        values: along(value.chosen()),
        margins: margin.chosen() === NONE ? undefined : along(margin.chosen()),
      };
    });
    plot.show(xs, lines);
    const hasTwins = byTime.some((line) => [...line.values()].some((same) => same.length > 1));
    fill(
      remark,
      groups.size > LINES_MAX && `The first ${LINES_MAX} of ${groups.size} lines. `,
      hasTwins && "Where rows share a time, the first is drawn.",
    );
  }

  const pickers = h("div", { class: "pickers" }, ...[time, value, margin, split].map((it) => it.element), remark);
  return {
    element: h("div", { class: "series" }, pickers, plot.element),
    isPossible: true,
    /** @param {import("./result.js").Values[]} next */
    show(next) {
      rows = next;
      draw();
    },
    close: plot.close,
  };
}
