// A text area with see-through text, over a coloured copy of it. So typing, undo and screen readers are the browser's.

import { h } from "./dom.js";

const KEYWORDS = `after all alter and as asc begin between by case changes close commit create cross cumulate default delete
  desc distinct drop else emit end every exists explain false filter final for from full group having hop if in inner insert
  interval into is join key left like limit materialized not null on or order over partition primary progress repair replace
  reset rollback select session set show sink source stream subscribe table then true tumble union update using values view
  watermark when where window with`;
/** The groups are named for their classes. */
const TOKEN = new RegExp(
  [
    String.raw`(?<comment>--.*|/\*[^]*?(?:\*/|$))`,
    "(?<string>'[^']*'?)",
    '(?<name>"[^"]*"?)',
    String.raw`\b(?<keyword>${KEYWORDS.split(/\s+/).join("|")})\b`,
    String.raw`\b(?<figure>\d+(?:\.\d+)?)\b`,
  ].join("|"),
  "gi",
);
/** Longer text is not worth colouring at each key. */
const COLOURED_MAX = 20_000;

/** @param {string} sql */
export function coloured(sql) {
  const code = h("code");
  let done = 0;
  for (const { 0: text, index, groups = {} } of sql.length > COLOURED_MAX ? [] : sql.matchAll(TOKEN)) {
    code.append(sql.slice(done, index), h("span", { class: Object.keys(groups).find((kind) => groups[kind]) }, text));
    done = index + text.length;
  }
  code.append(sql.slice(done));
  return code;
}

export function editor() {
  const copy = h("pre", { "aria-hidden": "true" });
  const area = h("textarea", {
    "aria-label": "SQL",
    "data-slash": true,
    placeholder: "Write SQL here, and press Ctrl+Enter",
    spellcheck: "false",
    autocapitalize: "off",
    input: recolour,
  });
  function recolour() {
    // The copy gives the editor its height, so a last line that is empty needs something in it.
    copy.replaceChildren(coloured(`${area.value} `));
  }
  area.value = sessionStorage.getItem("sql") ?? "";
  addEventListener("pagehide", () => sessionStorage.setItem("sql", area.value));
  recolour();

  return {
    element: h("div", { class: "editor" }, h("div", {}, copy, area)),
    focus: () => area.focus(),
    /** What is selected, or else all. */
    text: () => area.value.slice(area.selectionStart, area.selectionEnd).trim() || area.value,
    /** @param {string} sql */
    write(sql) {
      area.value = sql;
      recolour();
    },
  };
}
