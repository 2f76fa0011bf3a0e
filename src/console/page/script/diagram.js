// Draws stacks of the graph. dagre lays them out, and only when the shape changes; in between, labels change in place.

import { fill, h, set, svg, tone } from "./dom.js";
import { bytes, count, duration, percent, rate, some } from "./format.js";

/** @typedef {import("./network.js").Stack} Stack */

const [WIDTH, HEIGHT, MARGIN] = [176, 42, 24];
const [ZOOM_MIN, ZOOM_MAX, ZOOM_STEP] = [0.2, 2, 1.25];
/** Text that is any smaller cannot be read, so a graph is first shown no smaller, and scrolls. */
const ZOOM_LEGIBLE = 0.8;
/** @type {Record<string, [number, number]>} */
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** @param {string} text @param {number} length */
const cut = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

/** @param {import("./api.js").Row} output */
function aboutOutput({ status, connector, share_kept, latency_p99_ms }) {
  if (!status) return "live query";
  const word = status.startsWith("missing") ? "late" : status.split(":")[0];
  if (connector) return `${word} · ${connector} sink`;
  return `${word} · ${share_kept < 1 ? `keeps ${percent(share_kept)}` : `p99 ${duration(latency_p99_ms)}`}`;
}

/** Its line of EXPLAIN, less what the title says. @param {import("./api.js").Row} operator */
function aboutOperator({ kind, detail, views, selectivity, state_bytes }) {
  if (views.length > 1) return `shared by ${count(views.length)}`;
  const rest = detail.replace(/^\S+\s*|\(state: .*\)/g, "").trim();
  return kind === "shed" ? `keeps ${percent(selectivity)} of ${rest}` : rest || `${bytes(state_bytes)} of state`;
}

/** @param {Stack} stack @returns {{title: string, subtitle: string, classes: string[]}} */
export function caption({ members }) {
  const [{ type, title, row }, isStacked] = [members[0], members.length > 1];
  if (type === "relation") return { title, subtitle: "input", classes: [] };
  if (type === "output") {
    const tones = members.map((it) => tone(it.row.status ?? ""));
    const classes = ["bad", "warn"].filter((it) => tones.includes(it)).slice(0, 1);
    if (isStacked) return { title: some(members.length, "view"), subtitle: `${title}, …`, classes };
    return { title, subtitle: aboutOutput(row), classes };
  }
  const isShared = members.some((it) => it.row.views.length > 1);
  const classes = [isShared ? "shared" : "", ["shed", "shared sample"].includes(title) ? "sheds" : ""];
  return { title, subtitle: isStacked ? `${count(members.length)} alike` : aboutOperator(row), classes };
}

/** A smooth line that leaves and arrives vertically. @param {{x: number, y: number}[]} points */
function curve(points) {
  const steps = points.slice(1).map(({ x, y }, at) => {
    const middle = (points[at].y + y) / 2;
    return `C${points[at].x},${middle} ${x},${middle} ${x},${y}`;
  });
  return `M${points[0].x},${points[0].y}${steps.join("")}`;
}

/** @param {(stack: Stack | undefined) => void} select */
export function diagram(select) {
  const canvas = svg("svg", { role: "group", "aria-label": "Operators" });
  const element = h("div", { class: "diagram", keydown, pointermove: drag, click: clicked }, canvas);
  /** @type {Map<string, {stack: Stack, x: number, y: number, node: SVGGElement, edges: SVGGElement[]}>} */
  const drawn = new Map();
  let [shape, width, height, zoom, dragged] = ["", 1, 1, 0, 0];

  /** @param {Stack[]} stacks */
  function layOut(stacks) {
    const graph = new dagre.Graph().setGraph({ nodesep: 18, ranksep: 26, marginx: MARGIN, marginy: MARGIN });
    for (const { key } of stacks) graph.setNode(key, { width: WIDTH, height: HEIGHT });
    for (const { key, inputs } of stacks) for (const from of inputs.keys()) graph.setEdge(from.key, key, {});
    dagre.layout(graph);
    const focused = focus()?.stack.key;
    drawn.clear();
    for (const stack of stacks) {
      const { x, y } = graph.node(stack.key);
      const leftToRight = [...stack.inputs.keys()].sort((a, b) => graph.node(a.key).x - graph.node(b.key).x);
      const edges = [...stack.inputs.keys()].map((from) => {
        const [start, bends] = [graph.node(from.key), graph.edge(from.key, stack.key).points.slice(2, -2)];
        const end = { x: x + WIDTH * ((leftToRight.indexOf(from) + 0.5) / stack.inputs.size - 0.5), y: y - HEIGHT / 2 };
        const path = svg("path", { d: curve([{ x: start.x, y: start.y + HEIGHT / 2 }, ...bends, end]) });
        return svg("g", {}, path, svg("text", { x: end.x + 7, y: end.y - 5 }));
      });
      const box = { width: WIDTH, height: HEIGHT, rx: stack.members[0].type === "operator" ? 7 : 14 };
      const node = svg(
        "g",
        {
          role: "button",
          tabindex: drawn.size === 0 ? 0 : -1,
          transform: `translate(${x - WIDTH / 2},${y - HEIGHT / 2})`,
        },
        svg("title"),
        svg("text", { class: "title", x: 12, y: 18 }),
        svg("text", { class: "subtitle", x: 12, y: 33 }),
      );
      node.prepend(
        ...(stack.members.length > 1 ? [4, 0] : [0]).map((shift) => svg("rect", { ...box, x: shift, y: shift })),
      );
      drawn.set(stack.key, { stack, x, y, node, edges });
    }
    const all = [...drawn.values()];
    canvas.replaceChildren(...all.flatMap((it) => it.edges), ...all.map((it) => it.node));
    ({ width = 1, height = 1 } = graph.graph());
    set(canvas, { viewBox: `0 0 ${width} ${height}` });
    resize(zoom || Math.max(ZOOM_LEGIBLE, fitting()));
    moveTo(drawn.get(focused ?? "")?.node);
  }

  const fitting = () => Math.min(1, element.clientWidth / width, element.clientHeight / height);
  const focus = () => [...drawn.values()].find((it) => it.node === document.activeElement);

  /** @param {number} scale */
  function resize(scale) {
    set(canvas, { width: Math.floor(width * scale), height: Math.floor(height * scale) });
  }

  /** Keeps the middle where it is. @param {string} key `+`, `-`, or `0` to fit. */
  function zoomBy(key) {
    const { scrollLeft, scrollTop, clientWidth, clientHeight } = element;
    const before = canvas.getBoundingClientRect().width / width;
    zoom =
      key === "0" ? fitting() : Math.max(ZOOM_MIN, Math.min(ZOOM_MAX, before * ZOOM_STEP ** (key === "+" ? 1 : -1)));
    resize(zoom);
    /** @param {number} scrolled @param {number} visible */
    const centred = (scrolled, visible) => ((scrolled + visible / 2) * zoom) / before - visible / 2;
    element.scrollTo(centred(scrollLeft, clientWidth), centred(scrollTop, clientHeight));
  }

  /** The graph is one stop for Tab. @param {SVGGElement | undefined} target */
  function moveTo(target) {
    if (!target) return;
    for (const { node } of drawn.values()) set(node, { tabindex: node === target ? 0 : -1 });
    target.focus();
  }

  /** @param {KeyboardEvent} event */
  function keydown(event) {
    const [from, direction] = [focus(), DIRECTIONS[event.key]];
    if (!from || event.ctrlKey || event.metaKey || event.altKey) return;
    if (direction) {
      const ahead = [...drawn.values()].map(({ node, x, y }) => {
        const along = (x - from.x) * direction[0] + (y - from.y) * direction[1];
        return { node, along, cost: along + 3 * Math.abs((x - from.x) * direction[1] + (y - from.y) * direction[0]) };
      });
      moveTo(ahead.filter((it) => it.along > 1).sort((a, b) => a.cost - b.cost)[0]?.node);
    } else if (event.key === "Enter" || event.key === " ") select(from.stack);
    else if ("+-0".includes(event.key)) zoomBy(event.key);
    else return;
    event.preventDefault();
  }

  /** @param {PointerEvent} event */
  function drag({ buttons, pointerType, movementX, movementY }) {
    dragged = buttons === 1 && pointerType === "mouse" ? dragged + Math.hypot(movementX, movementY) : 0;
    if (dragged > 0) element.scrollBy(-movementX, -movementY);
  }

  /** @param {MouseEvent} event */
  function clicked({ target }) {
    if (dragged < 5) select([...drawn.values()].find((it) => it.node.contains(/** @type {Node} */ (target)))?.stack);
    dragged = 0;
  }

  return {
    element,
    zoomBy,
    /** @param {string} key */
    focusOn: (key) => moveTo(drawn.get(key)?.node),
    /** @param {Stack[]} stacks @param {string} [selected] The key of one of them. */
    show(stacks, selected) {
      const next = JSON.stringify(
        stacks.map((it) => [it.key, it.members.length > 1, ...[...it.inputs.keys()].map((from) => from.key)]),
      );
      const hasMoved = next !== shape;
      if (hasMoved) layOut(stacks);
      shape = next;
      const dims = stacks.some((it) => it.isChosen);
      for (const stack of stacks) {
        const shown = drawn.get(stack.key);
        if (!shown) continue;
        shown.stack = stack;
        const { title, subtitle, classes } = caption(stack);
        const emphasis = stack.isChosen ? "chosen" : dims ? "dim" : "";
        const label = `${title}, ${subtitle}`;
        const [tip, first, second] = shown.node.querySelectorAll("title, text");
        set(shown.node, {
          class: ["node", stack.members[0].type, emphasis, ...classes].join(" "),
          "aria-label": label,
          "aria-pressed": String(stack.key === selected),
        });
        fill(tip, label);
        fill(first, cut(title, 21));
        fill(second, cut(subtitle, 26));
        for (const [port, rows] of [...stack.inputs.values()].entries()) {
          const edge = set(shown.edges[port], { class: `edge ${emphasis} ${rows < 0.05 ? "idle" : ""}` });
          set(edge.children[0], { "stroke-width": (1 + 0.45 * Math.log10(1 + (rows || 0))).toFixed(1) });
          fill(edge.children[1], !Number.isNaN(rows) && rate(rows));
        }
      }
      if (hasMoved) drawn.get(selected ?? "")?.node.scrollIntoView({ block: "nearest", inline: "center" });
    },
  };
}
