// The streams from the agent, the user's actions, and redrawing after either.

import { byId, element, legible, render } from "./dom.js";
import { Catalog, Detail } from "./model.js";
import { agentNotices, freshness } from "./notices.js";
import { overviewNotice, page } from "./pages.js";
import { PAGE_SIZES, address, currentRoute, restorePosition, savePosition, showResult } from "./place.js";
import { Search } from "./search.js";
import { Stream } from "./stream.js";

/** @import { DetailUpdate } from "./model.js" */
/** @import { ListName, Position, Route } from "./place.js" */

/** Browsers limit how often a page may write to their history. */
const SAVE_DELAY_MS = 200;
/** Ages such as "3 minutes ago" change with no update. */
const REDRAW_MS = 30000;
const TABS = /** @type {const} */ ([
  ["services", "Services"],
  ["agents", "Agents"],
  ["events", "Events"],
]);

const field = /** @type {HTMLInputElement} */ (byId("search"));
const catalog = new Catalog();
const feed = new Stream("", catalog, draw);
let detail = new Detail();
/** @type {Stream<DetailUpdate> | null} */
let detailFeed = null;
let detailQuery = "";
let route = currentRoute();
let shown = { ...PAGE_SIZES };
/**
 * Where to scroll once there is something to scroll to.
 * @type {Position | "result" | null}
 */
let destination = null;
let saveTimer = 0;

function draw() {
  drawHeader();
  const { status } = catalog;
  if (!status) return;
  const scene = { route, search: new Search(route.query), shown, status, catalog, detail };
  byId("main").hidden = false;
  render(byId("notices"), [...agentNotices(status), overviewNotice(scene)]);
  render(byId("content"), page(scene));

  if (destination === "result") {
    showResult(route);
    destination = null;
  } else if (destination) {
    restorePosition(destination);
    // The page has its full height only once its details have come.
    if (detailFeed?.state !== "connecting") destination = null;
  }
}

function drawHeader() {
  const { status } = catalog;
  const isDetailBroken = detailFeed?.state === "lost" || detailFeed?.state === "refused";
  const state = feed.state === "live" && detailFeed && isDetailBroken ? detailFeed.state : feed.state;
  const { tone, word, sentence } = freshness(state, catalog);
  byId("connection").className = `badge ${tone}`;
  render(byId("connection"), [word]);
  byId("freshness").className = tone;
  render(byId("freshness"), [sentence]);
  byId("main").classList.toggle("outdated", state === "lost" || state === "refused");
  render(byId("version"), [status?.version]);
  const tabs = TABS.map(([name, label]) => {
    return element("a", { href: address({ page: name }), "aria-current": name === route.page ? "page" : undefined }, label);
  });
  render(byId("tabs"), tabs);

  const agent = status?.advertise.address ? `zoocar on ${status.advertise.address}` : "zoocar";
  const subject = route.service ?? (route.page === "services" ? null : route.page);
  document.title = legible(subject === null ? agent : `${subject} · ${agent}`);
}

/** @param {Route} route */
function detailQueryOf({ page, service }) {
  if (service !== null) return `?${new URLSearchParams({ service })}`;
  return page === "services" ? "" : `?page=${page}`;
}

/** Shows what the address and the browser's history say. */
function arrive() {
  clearTimeout(saveTimer);
  route = currentRoute();
  field.value = route.query;
  /** @type {Position | null} */
  const position = history.state;
  shown = { ...PAGE_SIZES, services: shown.services, ...position?.shown };
  destination = position ?? "result";

  const query = detailQueryOf(route);
  if (query !== detailQuery) {
    detailQuery = query;
    detailFeed?.close();
    detail = new Detail();
    detailFeed = query === "" ? null : new Stream(query, detail, draw);
    if (!document.hidden) detailFeed?.open();
  }
  draw();
}

// A hidden tab lets go: a browser has six connections for a host, and the feed keeps every service loaded.
function followVisibility() {
  for (const stream of [feed, detailFeed]) {
    if (document.hidden) stream?.close();
    else stream?.open();
  }
  drawHeader();
}

function saveSoon() {
  clearTimeout(saveTimer);
  saveTimer = window.setTimeout(() => {
    if (destination === null) savePosition(shown);
  }, SAVE_DELAY_MS);
}

/** @param {MouseEvent} event */
function click(event) {
  const target = event.target instanceof Element ? event.target.closest("a[href^='#'], button") : null;
  if (target instanceof HTMLAnchorElement) {
    const opensElsewhere = event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;
    if (opensElsewhere) return;
    event.preventDefault();
    savePosition(shown);
    if (target.hash === location.hash) history.replaceState(null, "");
    else history.pushState(null, "", target.getAttribute("href"));
    arrive();
  } else if (target?.id === "skip") {
    const panel = document.getElementById("instances-panel") ?? document.querySelector("#content .panel");
    if (panel instanceof HTMLElement) panel.focus();
  } else if (target instanceof HTMLButtonElement) {
    const list = /** @type {ListName} */ (target.dataset.list);
    shown[list] += PAGE_SIZES[list];
    draw();
    savePosition(shown);
  }
}

function search() {
  route = { ...route, query: field.value };
  shown = { ...PAGE_SIZES };
  destination = "result";
  draw();
  history.replaceState(null, "", address(route));
}

/** @param {KeyboardEvent} event */
function press(event) {
  const focused = document.activeElement;
  if (event.ctrlKey || event.metaKey || event.altKey || focused === field) return;
  const list = focused?.closest("#services");
  const moves = new Map([
    ["/", field],
    ["ArrowDown", list && focused?.nextElementSibling],
    ["ArrowUp", list && focused?.previousElementSibling],
    ["Home", list?.firstElementChild],
    ["End", list?.lastElementChild],
  ]);
  const next = moves.get(event.key);
  if (next instanceof HTMLElement) {
    event.preventDefault();
    next.focus();
  }
}

history.scrollRestoration = "manual";
field.addEventListener("input", search);
document.addEventListener("click", click);
document.addEventListener("keydown", press);
document.addEventListener("scroll", saveSoon, { capture: true });
document.addEventListener("toggle", saveSoon, { capture: true });
document.addEventListener("visibilitychange", followVisibility);
for (const gesture of ["wheel", "touchmove"]) {
  document.addEventListener(gesture, () => (destination = null), { passive: true });
}
window.addEventListener("popstate", arrive);
setInterval(draw, REDRAW_MS);
if (!document.hidden) feed.open();
arrive();
