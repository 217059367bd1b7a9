// The connection to the agent, the user's choices, and redrawing after either changes.

import { byId, setChildren, setText } from "./dom.js";
import { Model } from "./model.js";
import * as views from "./views.js";

const RETRY_MS = 2000;
/** The agent says something every five seconds. */
const SILENCE_MS = 20000;
/** Only this many rows of each list are drawn until the user asks for more, however many there are. */
const PAGE = { local: 20, services: 200, instances: 100 };

const model = new Model();
const search = /** @type {HTMLInputElement} */ (byId("search"));
let shown = { ...PAGE };
/** @type {string | null} */
let selected = null;
/** @type {EventSource | undefined} */
let feed;
let timer = 0;

/**
 * The choices live in the address, so that a view can be reloaded and shared.
 * @param {string | null} service
 */
function address(service) {
  return `#${new URLSearchParams({ ...(service !== null && { service }), ...(search.value !== "" && { q: search.value }) })}`;
}

function readAddress() {
  const choices = new URLSearchParams(location.hash.slice(1));
  selected = choices.get("service");
  search.value = choices.get("q") ?? "";
  shown.instances = PAGE.instances;
  draw();
}

/**
 * @template T
 * @param {keyof typeof PAGE} list
 * @param {T[]} items
 */
function firstPages(list, items) {
  const left = items.length - shown[list];
  setText(`${list}-more`, left > 0 ? `Show more (${left.toLocaleString("en")} left)` : "");
  return items.slice(0, shown[list]);
}

function draw() {
  const { status } = model;
  if (!status) return;
  byId("main").hidden = false;
  document.title = status.advertise.address ? `zoocar on ${status.advertise.address}` : "zoocar";
  setText("version", status.version);
  setChildren("notices", views.notices(status));
  setChildren("facts", views.facts(status));
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  drawLocal(words);
  drawCatalog(words, status.zookeeper.state === "connected");
}

/** @param {string[]} words */
function drawLocal(words) {
  const all = [...model.local.values()];
  const found = model.findLocal(words);
  const registered = all.filter((local) => local.registration.state === "registered").length;
  setText("local-count", all.length > 0 ? `${registered} of ${all.length} registered` : "");
  setChildren("local", firstPages("local", found).map(views.localService));
  setText("local-empty", found.length > 0 ? "" : all.length > 0 ? "Nothing on this host matches." : "This host has no services.");
}

/**
 * @param {string[]} words
 * @param {boolean} isConnected
 */
function drawCatalog(words, isConnected) {
  const found = model.findServices(words);
  const instances = found.reduce((sum, { rows }) => sum + rows.length, 0);
  const totals = `${views.count(found.length, "service")}, ${views.count(instances, "instance")}`;
  setText("catalog-count", words.length > 0 ? `found ${totals}` : totals);
  setChildren("services", [
    views.link("All services", address(null), selected === null, views.tally(found)),
    ...firstPages("services", found).map((match) => {
      const { name } = match.service;
      return views.link(name, address(name), name === selected, ...views.serviceMarks(match));
    }),
  ]);
  const rows = found.filter(({ service }) => selected === null || service.name === selected).flatMap(({ rows }) => rows);
  setChildren("instances", firstPages("instances", rows).map(views.instanceRow));
  byId("table").hidden = rows.length === 0;
  setText("instances-empty", rows.length > 0 ? "" : whyEmpty(words, isConnected));
}

/**
 * @param {string[]} words
 * @param {boolean} isConnected
 */
function whyEmpty(words, isConnected) {
  const concerned = [...model.services.values()].filter(({ name }) => selected === null || name === selected);
  if (concerned.some(({ loaded }) => !loaded) || (concerned.length === 0 && !isConnected)) {
    return "The agent has not been able to load this from ZooKeeper.";
  }
  if (words.length > 0) return selected === null ? "No instance matches." : `No instance of ${selected} matches.`;
  return selected === null ? "No instance is registered." : `${selected} has no instances.`;
}

/** @param {boolean} isLive */
function showConnection(isLive) {
  setText("connection", isLive ? "Live" : "Reconnecting");
  byId("connection").className = isLive ? "badge good" : "badge bad";
  byId("lost").hidden = isLive;
  byId("main").classList.toggle("outdated", !isLive);
}

/**
 * @param {number} delay
 * @param {() => void} action
 */
function next(delay, action) {
  clearTimeout(timer);
  timer = window.setTimeout(action, delay);
}

// The browser's own retries end for good at the first refusal, such as a proxy's 502 during a restart.
function reconnect() {
  feed?.close();
  showConnection(false);
  next(RETRY_MS, connect);
}

// A hidden tab lets go: a browser has six connections for a host, and the feed keeps every service loaded.
function connect() {
  feed?.close();
  clearTimeout(timer);
  if (document.hidden) return;
  feed = new EventSource("dashboard/events");
  next(SILENCE_MS, reconnect);
  feed.addEventListener("error", reconnect);
  feed.addEventListener("update", ({ data }) => {
    next(SILENCE_MS, reconnect);
    showConnection(true);
    if (model.apply(JSON.parse(data))) draw();
  });
}

for (const list of /** @type {(keyof typeof PAGE)[]} */ (Object.keys(PAGE))) {
  byId(`${list}-more`).addEventListener("click", () => {
    shown[list] += PAGE[list];
    draw();
  });
}
search.addEventListener("input", () => {
  shown = { ...PAGE };
  draw();
  history.replaceState(null, "", address(selected));
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && document.activeElement !== search) {
    event.preventDefault();
    search.focus();
  }
});
window.addEventListener("hashchange", readAddress);
document.addEventListener("visibilitychange", connect);
readAddress();
connect();
