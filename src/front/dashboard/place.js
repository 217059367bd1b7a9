// Where the user is. The choices live in the address, so that a view can be reloaded and shared. How far the user has
// unfolded and scrolled it lives in the browser's history, so that Back returns there.

import { byId, element } from "./dom.js";

/** @import { Child } from "./dom.js" */

/** @typedef {{page: "services" | "agents" | "events", service: string | null, query: string}} Route */
/** @typedef {keyof typeof PAGE_SIZES} ListName */
/** @typedef {{shown: typeof PAGE_SIZES, folds: string[], scroll: number, sidebarScroll: number}} Position */

/** Only this many rows of each list are drawn until the user asks for more, however many there are. */
export const PAGE_SIZES = { local: 20, services: 200, instances: 100, absent: 10, agents: 100, events: 25 };

/** @returns {Route} */
export function currentRoute() {
  const choices = new URLSearchParams(location.hash.slice(1));
  const service = choices.get("service") || null;
  const named = choices.get("page");
  const page = service === null && (named === "agents" || named === "events") ? named : "services";
  return { page, service, query: choices.get("q") ?? "" };
}

/** @param {Partial<Route>} route */
export function address({ page, service, query }) {
  const choices = new URLSearchParams();
  if (page && page !== "services") choices.set("page", page);
  if (service) choices.set("service", service);
  if (query) choices.set("q", query);
  return `#${choices}`;
}

/**
 * @param {string} service
 * @param {Child} [label]
 */
export const serviceLink = (service, label = service) => element("a", { href: address({ service }) }, label);

const folds = () => [...byId("main").querySelectorAll("details")];

/** @param {Position["shown"]} shown */
export function savePosition(shown) {
  const open = folds().filter((fold) => fold.open);
  /** @type {Position} */
  const position = {
    shown,
    folds: open.map((fold) => fold.dataset.key ?? ""),
    scroll: scrollY,
    sidebarScroll: document.getElementById("sidebar")?.scrollTop ?? 0,
  };
  history.replaceState(position, "");
}

/** @param {Position} position */
export function restorePosition(position) {
  for (const fold of folds()) fold.open = position.folds.includes(fold.dataset.key ?? "");
  document.getElementById("sidebar")?.scrollTo(0, position.sidebarScroll);
  scrollTo(0, position.scroll);
}

/**
 * Brings the start of a new result into view, and the chosen service's name in the sidebar too.
 * A page with no search and no service opens at its top, where the faults are.
 * @param {Route} route
 */
export function showResult({ service, query }) {
  scrollTo(0, 0);
  const result = document.querySelector("#content :is(h2, h3)");
  const top = result?.getBoundingClientRect().top ?? 0;
  const isResult = service !== null || query !== "";
  if (isResult && top > innerHeight / 2) scrollTo(0, top - byId("top").offsetHeight);

  const sidebar = document.getElementById("sidebar");
  const chosen = sidebar?.querySelector("[aria-current]");
  if (!sidebar || !(chosen instanceof HTMLElement)) return;
  const offset = chosen.offsetTop - sidebar.scrollTop;
  const visible = Math.min(sidebar.clientHeight, innerHeight - sidebar.getBoundingClientRect().top);
  if (offset < 0 || offset + chosen.offsetHeight > visible) sidebar.scrollTo(0, chosen.offsetTop - visible / 2);
}
