// Lines over time, each with an optional band of error. uPlot draws them, in the colours of the theme.

import { h } from "./dom.js";
import { compact, decimal } from "./format.js";

/**
 * @typedef {object} Line
 * @property {string} label
 * @property {(number | null)[]} values
 * @property {(number | null)[]} [margins] The half-width of its band.
 * @property {boolean} [isLimit] Drawn dashed.
 */

export const LINES_MAX = 8;
const DAY = "{YYYY}-{MM}-{DD}";
/** From so many seconds between ticks on: a tick's label, and what it gains where the year, the month or the day changes. */
const TIME_LABELS = [
  [86_400, DAY, null, null, null, null, null, null, 1],
  ...[
    [60, "{HH}:{mm}"],
    [1, "{HH}:{mm}:{ss}"],
    [0.001, "{mm}:{ss}.{fff}"],
  ].map((label) => [...label, ...Array(3).fill(`\n${DAY}`), null, null, null, 1]),
];

/** A canvas knows no variables. @param {string} variable @param {number} opacity */
function colour(variable, opacity = 1) {
  const probe = document.body.appendChild(h("i"));
  probe.style.color = `var(${variable})`;
  const resolved = getComputedStyle(probe).color;
  probe.remove();
  return resolved.replace(")", `, ${opacity})`);
}

/** @param {string} name @param {(value: number) => string} [format] @param {number} [top] The least top of its axis. */
export function chart(name, format, top = 0) {
  const element = h("div", { class: "chart", role: "img", "aria-label": name });
  /** @type {uPlot | undefined} */
  let plot;
  /** @type {{times: number[], lines: Line[]}} */
  let data = { times: [], lines: [] };
  let drawnAs = "";
  function size() {
    const legendHeight = element.querySelector(".u-legend")?.clientHeight ?? 0;
    return { width: element.clientWidth, height: Math.max(element.clientHeight - legendHeight - 6, 80) };
  }

  /** At the cursor, or else the latest. @param {Line} line @param {number | null} cursor */
  function reading({ values, margins }, cursor) {
    const at = cursor ?? values.findLastIndex((value) => value != null);
    const [value, margin] = [values[at], margins?.[at]];
    return value == null ? "–" : (format ?? decimal)(value) + (margin ? ` ± ${decimal(margin)}` : "");
  }

  /** @returns {uPlot.Options} */
  function options() {
    const rule = { stroke: colour("--line"), width: 1 };
    const axis = {
      stroke: colour("--faint"),
      grid: rule,
      ticks: rule,
      font: `12px ${getComputedStyle(element).fontFamily}`,
    };
    /** @type {uPlot.Series[]} */
    const series = [
      {
        label: "UTC",
        value: (_, at) => (at ? new Date(at * 1000).toISOString().slice(0, 19).replace("T", " ") : "latest"),
      },
    ];
    /** @type {uPlot.Band[]} */
    const bands = [];
    for (const [at, { label, margins, isLimit }] of data.lines.entries()) {
      const variable = isLimit ? "--bad" : `--series-${at}`;
      const value = /** @type {uPlot.Series.Value} */ ((_, __, ___, cursor) => reading(data.lines[at], cursor));
      const points = { show: data.times.length < 2 };
      series.push({
        label,
        value,
        points,
        stroke: colour(variable),
        width: isLimit ? 1 : 2,
        dash: isLimit ? [6, 5] : [],
      });
      if (!margins) continue;
      const edge = { class: "edge", stroke: colour(variable, 0.45), width: 0.5, points: { show: false } };
      series.push({ ...edge }, { ...edge });
      bands.push({ series: [series.length - 2, series.length - 1], fill: colour(variable, 0.22) });
    }
    /** A band is hidden with its line. @param {uPlot} self @param {number | null} at @param {uPlot.Series} changed */
    const withBand = (self, at, { show }) => {
      const band = bands.find((it) => it.series[0] - 1 === at);
      if (show !== undefined) for (const edge of band?.series ?? []) self.setSeries(edge, { show });
    };
    return {
      ...size(),
      series,
      bands,
      hooks: { setSeries: [withBand] },
      padding: [14, 18, 0, 0],
      cursor: { drag: { x: false }, y: false },
      tzDate: (at) => uPlot.tzDate(new Date(at * 1000), "Etc/UTC"),
      scales: { y: { range: (_, least, most) => [Math.min(0, 1.05 * least), Math.max(top, 1.05 * most, 0) || 1] } },
      axes: [
        { ...axis, space: 90, size: 44, values: TIME_LABELS },
        { ...axis, size: 64, values: (_, ticks) => ticks.map((tick) => (format ?? compact)(tick)) },
      ],
    };
  }

  function draw() {
    if (element.clientWidth === 0) return;
    /** @param {Line} line @param {number} sign */
    const edge = ({ values, margins }, sign) =>
      values.map((value, at) => (value == null || margins?.[at] == null ? null : value + sign * margins[at]));
    const columns = data.lines.flatMap((it) => (it.margins ? [it.values, edge(it, 1), edge(it, -1)] : [it.values]));
    const form = JSON.stringify([
      colour("--line"),
      data.times.length < 2,
      data.lines.map((it) => [it.label, !it.margins]),
    ]);
    if (plot && form === drawnAs) return plot.setData([data.times, ...columns]);
    plot?.destroy();
    resizes.disconnect();
    resizes.observe(element);
    [plot, drawnAs] = [new uPlot(options(), [data.times, ...columns], element), form];
    resizes.observe(/** @type {Element} */ (element.querySelector(".u-legend")));
  }

  const resizes = new ResizeObserver(() => {
    if (element.clientWidth > 0) plot?.setSize(size());
    draw();
  });
  resizes.observe(element);
  addEventListener("theme", draw);

  return {
    element,
    /** @param {number[]} times In seconds, ascending. @param {Line[]} lines */
    show(times, lines) {
      data = { times, lines };
      draw();
    },
    close() {
      resizes.disconnect();
      removeEventListener("theme", draw);
      plot?.destroy();
    },
  };
}
