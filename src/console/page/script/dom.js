// Builds the page. A string only ever becomes a text node or an attribute's value, so users' text stays text.

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes A function listens for the event of that name; false and null leave an attribute out.
 */
export function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value === false || value == null) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  return element;
}

/**
 * Replaces only the children that differ, so that the others keep the focus and the selection.
 * @template {Element} E
 * @param {E} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  const nodes = children.flatMap((child) => (child ? [typeof child === "string" ? new Text(child) : child] : []));
  const old = [...element.childNodes];
  if (old.length !== nodes.length) element.replaceChildren(...nodes);
  else for (const [at, node] of nodes.entries()) if (!old[at].isEqualNode(node)) old[at].replaceWith(node);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export const h = (tag, attributes = {}, ...children) => fill(set(document.createElement(tag), attributes), ...children);

/**
 * @template {keyof SVGElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export const svg = (tag, attributes = {}, ...children) =>
  fill(set(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes), ...children);

/** An element of index.html. @param {string} selector */
export const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/** @param {string} page @param {string} name @param {Child} label */
export const link = (page, name, label = name) => h("a", { href: `#/${page}/${encodeURIComponent(name)}` }, label);

/** @param {string} title @param {string} about @param {Child[]} tools */
export const heading = (title, about, ...tools) =>
  h("div", { class: "heading" }, h("div", {}, h("h1", {}, title), h("p", { class: "faint" }, about)), ...tools);

/** @param {string} title @param {Child} body @param {Child[]} tools */
export const card = (title, body, ...tools) =>
  h("section", { class: "card", "aria-label": title }, h("header", {}, h("h2", {}, title), ...tools), body);

/** Says why there is nothing, and what to do about it. @param {string} title @param {string} text @param {Child[]} more */
export const empty = (title, text, ...more) =>
  h("div", { class: "empty" }, h("h3", {}, title), h("p", { class: "faint" }, text), ...more);

/** @param {string} label @param {string} value @param {string} [tone] */
export const tile = (label, value, tone = "") =>
  h("div", { class: `tile ${tone}` }, h("span", { class: "faint" }, label), h("strong", {}, value));

/** @param {[string, Child][]} pairs */
export const facts = (pairs) =>
  h("dl", { class: "facts" }, ...pairs.flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));

/** @param {string} status Of anything in the schema `weir`. @returns {string} */
export function tone(status) {
  if (/^(failed|suspended|missing|expired|given up)/.test(status)) return "bad";
  if (/^(shedding|retrying|behind|waiting)/.test(status)) return "warn";
  return /^(running|repaired)/.test(status) ? "good" : "plain";
}

/** What follows a colon in a status is its explanation. @param {string} status */
export const badge = (status) => h("span", { class: `badge ${tone(status)}`, title: status }, status.split(":")[0]);

/** @param {number} share From 0 to 1. @param {string} label @param {string} colour A tone. */
export const meter = (share, label, colour) =>
  h("span", { class: `meter ${colour}` }, label, h("progress", { value: Math.min(share, 1), "aria-hidden": "true" }));

/** @param {string} label @param {() => void} input */
export const filterBox = (label, input) =>
  h("input", { type: "search", placeholder: label, "aria-label": label, "data-slash": true, input });

/** @param {string} name @param {HTMLInputElement} filter */
export const matches = (name, filter) => name.toLowerCase().includes(filter.value.trim().toLowerCase());
