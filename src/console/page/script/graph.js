// The Graph page: the one graph that runs all views, and what there is to say about the node that is selected.

import { poll } from "./api.js";
import { caption, diagram } from "./diagram.js";
import { badge, empty, facts, fill, filterBox, h, heading, link, matches } from "./dom.js";
import { bytes, count, decimal, duration, percent, rate, some, sum } from "./format.js";
import { connect, fold } from "./network.js";
import { sample } from "./query.js";
import { FIRST_VIEW } from "./views.js";

const LISTED_MAX = 40;
const SQL = `SELECT * FROM weir.operators;
  SELECT name, status, latency_p99_ms, latency_target_ms, share_kept, state_bytes FROM weir.views;
  SELECT * FROM weir.sinks`;

/** @type {import("./main.js").Page} */
export function graphPage(main, signal, name) {
  /** @type {import("./network.js").Member[]} */
  let outputs = [];
  /** The output whose part is highlighted, and the node that is described. */
  let [chosen, selected] = name ? [`output ${name}`, `output ${name}`] : ["", ""];

  const picture = diagram((stack) => {
    const only = stack?.members.length === 1 ? stack.members[0] : undefined;
    if (!stack || only?.type === "output") return choose(only);
    selected = stack.key;
    draw();
  });
  const filter = filterBox("Show only views named…", draw);
  const zooms = [
    ["-", "−", "Zoom out"],
    ["+", "+", "Zoom in"],
    ["0", "Fit", "Fit the graph"],
  ].map(([key, text, label]) =>
    h("button", { type: "button", "aria-label": label, click: () => picture.zoomBy(key) }, text),
  );
  const [summary, nothing] = [h("span", { class: "faint", role: "status" }), h("div")];
  const inspector = h("aside", { class: "card inspector", "aria-label": "Selection" });

  /** @param {import("./network.js").Member | undefined} output */
  function choose(output) {
    chosen = selected = output?.key ?? "";
    history.replaceState(null, "", `#/graph${output?.row.name ? `/${encodeURIComponent(output.row.name)}` : ""}`);
    draw();
    picture.focusOn(selected);
  }

  /** @param {string} title @param {string[]} names */
  function viewList(title, names) {
    /** @param {string} view */
    const button = (view) =>
      h(
        "button",
        { type: "button", class: "quiet", click: () => choose(outputs.find((it) => it.title === view)) },
        view,
      );
    const rest = names.length - LISTED_MAX;
    return h(
      "section",
      {},
      h("h3", {}, title),
      ...names.slice(0, LISTED_MAX).map(button),
      rest > 0 && h("p", { class: "faint" }, `and ${count(rest)} more; use the filter`),
    );
  }

  /** @param {import("./network.js").Stack} stack */
  function describe(stack) {
    const [{ type, row }, rows] = [stack.members[0], stack.members.map((it) => it.row)];
    const title = h(
      "h2",
      {},
      caption(stack).title,
      rows.length > 1 && type === "operator" && ` × ${count(rows.length)}`,
    );
    /** @param {string} column */
    const total = (column) => sum(rows, (it) => it[column]);
    if (type === "operator") {
      return [
        title,
        h("pre", {}, rows.length > 1 ? `Such as: ${row.detail}` : row.detail),
        facts([
          ["Rows in", rate(total("rate_in"))],
          ["Rows out", rate(total("rate_out"))],
          ["Selectivity", decimal(rows.length > 1 ? null : row.selectivity)],
          ["CPU so far", duration(total("cpu_ms"))],
          ["State", bytes(total("state_bytes"))],
        ]),
        viewList("Works for", [...new Set(rows.flatMap((it) => it.views))].sort()),
      ];
    }
    if (rows.length > 1)
      return [
        title,
        viewList(
          "Pick one",
          stack.members.map((it) => it.title),
        ),
      ];
    if (type === "relation" || row.connector) return [title, link("streams", "", "Streams and sinks")];
    if (!row.status) return [title, h("p", { class: "faint" }, "It runs for as long as its client listens.")];
    return [
      title,
      facts([
        ["Status", badge(row.status)],
        ["Latency, p99", duration(row.latency_p99_ms)],
        ["Target", duration(row.latency_target_ms)],
        ["Rows kept", percent(row.share_kept)],
        ["State", bytes(row.state_bytes)],
      ]),
      link("views", row.name, "Latency, gaps and definition"),
    ];
  }

  /** @param {import("./network.js").Member[]} wanted */
  function legend(wanted) {
    const keys = [
      ["relation", "A stream or table"],
      ["shared", "Shared by several views"],
      ["sheds", "Rows are shed here under overload"],
      ["output", "A view or sink"],
    ];
    return [
      h("h2", {}, "Reading the graph"),
      h(
        "p",
        { class: "faint" },
        "Rows flow down, and each edge shows its rows a second. Select a view to see its part.",
      ),
      h("ul", { class: "legend" }, ...keys.map(([kind, text]) => h("li", { class: kind }, text))),
      wanted.length > 0 && viewList("Views", [...new Set(wanted.map((it) => it.title))]),
    ];
  }

  function draw() {
    const wanted = outputs.filter((it) => matches(it.title, filter));
    const { stacks, outputsShown } = fold(
      wanted,
      outputs.find((it) => it.key === chosen),
    );
    const stack = stacks.find((it) => it.key === selected);
    picture.element.hidden = stacks.length === 0;
    if (outputs.length === 0)
      fill(
        nothing,
        empty(
          "No view is running",
          "The operators of materialized views and live queries appear here.",
          sample(FIRST_VIEW),
        ),
      );
    else fill(nothing, stacks.length === 0 && empty("No view has that name", "Try a shorter filter."));
    if (stacks.length > 0) picture.show(stacks, selected);
    const areViews = outputs.every((it) => it.row.status && !it.row.connector);
    const all = areViews ? some(outputs.length, "view") : `${count(outputs.length)} views, sinks and queries`;
    const isFolded = stacks.some((it) => it.members.length > 1);
    fill(
      summary,
      outputsShown < outputs.length ? `${count(outputsShown)} of ${all}; filter to see others` : all,
      isFolded && ". Operators that are alike are stacked",
    );
    fill(inspector, ...(stack ? describe(stack) : legend(wanted)));
  }

  const tools = h("header", {}, summary, h("div", { class: "tabs" }, ...zooms));
  addEventListener("keydown", (event) => event.key === "Escape" && choose(undefined), { signal });
  main.append(
    heading("Graph", "All views run as one graph, and do their common work once.", filter),
    h("div", { class: "split" }, h("section", { class: "card result" }, tools, picture.element, nothing), inspector),
  );
  poll(SQL, signal, ([operators, views, sinks]) => {
    outputs = connect(operators, views, sinks);
    draw();
  });
}
