// The frame of the console: which page is shown, the theme and the shortcuts.
//
// An address names a page and at most a view. It never holds SQL, so a link cannot make the server do anything.

import { fill, find, h, set, svg } from "./dom.js";
import { errorsPage } from "./errors.js";
import { graphPage } from "./graph.js";
import { draft, queryPage } from "./query.js";
import { streamsPage } from "./streams.js";
import { viewPage } from "./view.js";
import { viewsPage } from "./views.js";

/** @typedef {(main: HTMLElement, signal: AbortSignal, name: string) => void} Page It stops when `signal` aborts. */

/** @type {{title: string, icon: string, show: Page}[]} */
const PAGES = [
  { title: "Query", icon: "M3 4l4 4-4 4M9 12h4", show: queryPage },
  { title: "Graph", icon: "M6 2h4v3H6zM2 11h4v3H2zM10 11h4v3h-4zM8 5v3M4 11V8h8v3", show: graphPage },
  {
    title: "Views",
    icon: "M2 3h12v10H2zM2 7h12M6 7v6",
    show: (main, signal, name) => (name ? viewPage : viewsPage)(main, signal, name),
  },
  { title: "Streams", icon: "M2 5c3-3 3 0 6 0s3-3 6 0M2 11c3-3 3 0 6 0s3-3 6 0", show: streamsPage },
  { title: "Errors", icon: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1", show: errorsPage },
];

const links = PAGES.map(({ title, icon }, at) => {
  const picture = svg("svg", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: icon }));
  const key = h("kbd", { "aria-hidden": "true" }, String(at + 1));
  return h("a", { href: `#/${title.toLowerCase()}`, "aria-keyshortcuts": at + 1 }, picture, title, key);
});
let showing = new AbortController();

function route() {
  const [, path, encoded = ""] = location.hash.split("/");
  const at = Math.max(
    0,
    PAGES.findIndex((page) => page.title.toLowerCase() === path),
  );
  const name = new URLSearchParams(`name=${encoded}`).get("name") ?? "";
  showing.abort();
  showing = new AbortController();
  for (const [other, link] of links.entries()) set(link, { "aria-current": other === at && "page" });
  document.title = `${name || PAGES[at].title} · Weir`;
  const main = set(fill(find("main")), { class: PAGES[at].title.toLowerCase() });
  PAGES[at].show(main, showing.signal, name);
  main.focus();
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const theme = () => localStorage.getItem("theme") ?? (prefersDark.matches ? "dark" : "light");

function applyTheme() {
  document.documentElement.style.colorScheme = theme();
  dispatchEvent(new Event("theme"));
}

function switchTheme() {
  const next = theme() === "dark" ? "light" : "dark";
  // To choose what the system has is to follow it again.
  localStorage.removeItem("theme");
  if (next !== theme()) localStorage.setItem("theme", next);
  applyTheme();
}

const showKeys = () => /** @type {HTMLDialogElement} */ (find("#keys")).showModal();

/** @type {Record<string, () => void>} */
const SHORTCUTS = {
  ...Object.fromEntries(links.map((link, at) => [at + 1, () => link.click()])),
  "/": () => find("[data-slash]")?.focus(),
  "?": showKeys,
  t: switchTheme,
};

addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !SHORTCUTS[event.key]) return;
  event.preventDefault();
  SHORTCUTS[event.key]();
});
addEventListener("hashchange", route);
prefersDark.addEventListener("change", applyTheme);
set(find("#theme"), { click: switchTheme });
set(find("#show-keys"), { click: showKeys });
set(find("#log-out"), {
  click() {
    draft("");
    sessionStorage.clear();
    location.reload();
  },
});
fill(find("nav"), ...links);
applyTheme();
route();
