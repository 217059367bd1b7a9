// The four pages: all services, one service, the agents and the events.

import { element, keyed } from "./dom.js";
import { absentRow, absentText, agentRow, agentText, eventRow, eventText, stateCounts } from "./fleet.js";
import { instanceRow, serviceMarks, sidebarLink, tally } from "./instances.js";
import { localService } from "./local.js";
import { defect, endpoint, isSameName } from "./model.js";
import { facts, notice, serviceNotices, skippedNotice } from "./notices.js";
import { address } from "./place.js";
import { searchText } from "./search.js";
import { badge, clock, count, figure, prose, table } from "./words.js";

/** @import { Child, View } from "./dom.js" */
/** @import { Catalog, Detail, Local, Match, Row, Status } from "./model.js" */
/** @import { ListName, Position, Route } from "./place.js" */
/** @import { Search } from "./search.js" */

/**
 * All that a page is drawn from.
 * @typedef {{route: Route, search: Search, shown: Position["shown"], status: Status, catalog: Catalog, detail: Detail}} Scene
 */

const NOT_LOADED = "The agent has not been able to load this from ZooKeeper.";
const LOADING = "Loading…";

/**
 * @param {Scene} scene
 * @returns {Child[]}
 */
export function page(scene) {
  const { route } = scene;
  if (route.page === "agents") return agentsPage(scene);
  if (route.page === "events") return [section("h2", "history", "Events", historySpan(scene), eventsPanel(scene))];
  return route.service === null ? overviewPage(scene) : servicePage(scene, route.service);
}

/**
 * @param {"h2" | "h3"} level
 * @param {string} name
 * @param {string} title
 * @param {Child[]} summary
 * @param {Child[]} content
 */
function section(level, name, title, summary, ...content) {
  const heading = element(level, { id: `${name}-heading` }, title, " ", element("small", { id: `${name}-count` }, ...summary));
  return element("section", { "data-key": name, "aria-labelledby": `${name}-heading` }, heading, ...content);
}

/**
 * @param {ListName} list
 * @param {number} left
 */
function moreButton(list, left) {
  const attributes = { id: `${list}-more`, class: "more", type: "button", "data-list": list };
  return left > 0 && element("button", attributes, `Show more (${figure(left)} left)`);
}

/**
 * Draws as many of the items as the user has asked for.
 * @template T
 * @param {Scene} scene
 * @param {ListName} list
 * @param {T[]} items
 * @param {(items: T[]) => Child} draw
 * @param {string} whyEmpty
 */
function panel({ shown }, list, items, draw, whyEmpty) {
  const empty = element("p", { id: `${list}-empty`, class: "empty" }, whyEmpty);
  const content = items.length > 0 ? draw(items.slice(0, shown[list])) : empty;
  return element("div", { id: `${list}-panel`, class: "panel", tabindex: "-1" }, content, moreButton(list, items.length - shown[list]));
}

/** @param {Scene} scene */
function overviewPage(scene) {
  const { search, status, catalog } = scene;
  const found = catalog.findServices(search);
  const rows = found.flatMap((match) => match.rows);
  const local = catalog.findLocal(search);
  const totals = `${search.isEmpty ? "" : "found "}${count(found.length, "service")}, ${count(rows.length, "instance")}`;
  const isKnown = catalog.overview.names_known && [...catalog.services.values()].every(({ loaded }) => loaded);
  const none = search.isEmpty ? "No instance is registered." : "No instance matches.";
  const instances = instancesPanel(scene, rows, new Map(), isKnown ? none : NOT_LOADED);
  // No registry has an instance that is down, so only the Agents page can find it.
  const fleetSearch = element("a", { href: address({ page: "agents", query: search.query }) }, "Search down and drained instances");
  const hint = !search.isEmpty && element("p", "hint", fleetSearch);
  return [
    search.isEmpty && facts(status),
    (search.isEmpty || local.length > 0) && localSection(scene, "h2", local, [...catalog.local.values()]),
    section("h2", "catalog", "Services", [totals], element("div", "catalog", sidebar(scene, found), element("div", "", instances, hint))),
  ];
}

/**
 * @param {Scene} scene
 * @param {string} asked
 */
function servicePage(scene, asked) {
  const { search, catalog, detail } = scene;
  const service = catalog.service(asked);
  const name = service?.name ?? asked;
  const hosts = new Map(detail.fleet?.hosts.map(([address, port, host]) => [endpoint({ address, port }), host]));
  const all = [...(service?.rows.values() ?? [])];
  const rows = all.filter(({ instance, text }) => search.matches(searchText([text, hosts.get(endpoint(instance))])));
  const usable = all.filter(({ instance }) => !defect(instance)).length;
  // A nested name is missing from the catalog while the name that it is in has not loaded.
  const listed = service ?? catalog.service(asked.replace(/\/.*/s, ""));
  const isKnown = listed ? listed.loaded : catalog.overview.names_known;
  const isStale = service ? service.stale : detail.fleet?.stale;
  const none = all.length > 0 || !search.isEmpty ? `No instance of ${name} matches.` : `${name} has no registered instances.`;
  const isOwn = (/** @type {Local} */ local) => isSameName(local.name, name);
  const local = catalog.findLocal(search).filter(isOwn);

  const marks = [
    isKnown ? badge(usable > 0 ? "good" : "bad", `${figure(usable)} usable`) : badge("", "not loaded"),
    ...stateCounts(detail.fleet?.absent ?? []),
    service?.fallback && badge("warn", "fallback"),
    isStale && badge("warn", "stale"),
  ];
  const content = element(
    "div",
    { id: "service", "data-key": `service ${name}` },
    element("a", { class: "back", href: address({ query: search.query }) }, "← All services"),
    element("div", "title", element("h2", { id: "service-name" }, name), element("span", { id: "service-marks" }, ...marks)),
    element("div", { id: "service-notices" }, ...fleetNotices(scene), ...(detail.troubles ? serviceNotices(detail.troubles) : [])),
    absentSection(scene, "h3"),
    section("h3", "registered", "Registered", [count(rows.length, "instance")], instancesPanel(scene, rows, hosts, isKnown ? none : NOT_LOADED)),
    local.length > 0 && localSection(scene, "h3", local, [...catalog.local.values()].filter(isOwn)),
    section("h3", "history", "Recent events", historySpan(scene), eventsPanel(scene)),
  );
  // The sidebar has the same ancestors as on the overview, so that it keeps its scroll and the focus.
  const columns = element("div", "catalog chosen", sidebar(scene, catalog.findServices(search)), content);
  return [keyed("catalog", element("section", "", null, columns))];
}

/** @param {Scene} scene */
function agentsPage(scene) {
  const { search, status, detail } = scene;
  const { fleet } = detail;
  const all = fleet?.agents ?? [];
  const found = all.filter((agent) => search.matches(agentText(agent)));
  const sessions = Object.values(status.ensembles).map(({ session }) => session);
  const draw = (/** @type {typeof all} */ agents) => {
    const absentOf = (/** @type {string} */ id) => fleet?.absent.filter(({ agent }) => agent === id) ?? [];
    const rows = agents.map((agent) => agentRow(agent, absentOf(agent.id), sessions.includes(agent.id)));
    return table("agents", ["Host", "Address", "Zone", "Version", "Remote commands", "Instances"], rows);
  };
  let whyEmpty = all.length > 0 ? "No agent matches." : "No agent publishes itself.";
  if (!fleet) whyEmpty = LOADING;
  else if (all.length === 0 && fleet.warnings.length > 0) whyEmpty = NOT_LOADED;
  const total = fleet && `${search.isEmpty ? "" : "found "}${count(found.length, "agent")}`;
  return [
    ...fleetNotices(scene),
    absentSection(scene, "h2"),
    section("h2", "fleet", "Agents", [total, " ", fleet?.stale && badge("warn", "stale")], panel(scene, "agents", found, draw, whyEmpty)),
  ];
}

/**
 * @param {Scene} scene
 * @param {Match[]} found
 */
function sidebar({ route, search, shown, catalog }, found) {
  const chosen = route.service === null ? undefined : catalog.service(route.service);
  const listed = found.slice(0, shown.services);
  const beyond = found.slice(shown.services).find(({ service }) => service === chosen);
  if (beyond) listed.push(beyond);
  const skipped = new Map(Object.entries(catalog.overview.skipped));
  const links = listed.map((match) => {
    const { name } = match.service;
    const marks = serviceMarks(match, skipped.get(name) ?? 0);
    return keyed(name, sidebarLink(name, address({ service: name, query: search.query }), match.service === chosen, ...marks));
  });
  const everything = sidebarLink("All services", address({ query: search.query }), route.service === null, tally(found.flatMap(({ rows }) => rows)));
  if (!listed.some(({ service }) => service === chosen)) everything.attributes.tabindex = "0";
  return element(
    "nav",
    { id: "sidebar", class: "panel", "aria-label": "Services" },
    element("p", { class: "headings", "aria-hidden": "true" }, element("span", "", "Service"), element("span", "", "Usable")),
    element("div", { id: "services" }, everything, ...links),
    moreButton("services", found.length - listed.length),
  );
}

/**
 * @param {Scene} scene
 * @param {Row[]} rows
 * @param {Map<string, string>} hosts By endpoint.
 * @param {string} whyEmpty
 */
function instancesPanel(scene, rows, hosts, whyEmpty) {
  const { route, search, status, catalog } = scene;
  const drawRow = (/** @type {Row} */ row) => {
    const marks = {
      namesService: route.service === null,
      isStale: catalog.services.get(row.service)?.stale ?? false,
      isAvoided: status.hidden_instances.some(({ service, id }) => service === row.service && id === row.instance.id),
      host: hosts.get(endpoint(row.instance)),
    };
    return instanceRow(row, marks, search);
  };
  const headings = ["Instance", "Address", "Zone", "Weight", "Tags and metadata"];
  return panel(scene, "instances", rows, (first) => table("instances", headings, first.map(drawRow)), whyEmpty);
}

/**
 * @param {Scene} scene
 * @param {"h2" | "h3"} level
 * @param {Local[]} found
 * @param {Local[]} all
 */
function localSection(scene, level, found, all) {
  const registered = all.filter((local) => local.registration.state === "registered").length;
  const summary = all.length > 0 && `${figure(registered)} of ${figure(all.length)} registered`;
  const draw = (/** @type {Local[]} */ first) => element("ul", { id: "local" }, ...first.map((local) => localService(local, scene.search)));
  return section(level, "local", "On this host", [summary], panel(scene, "local", found, draw, "This host has no services."));
}

/** @param {Scene} scene */
function fleetNotices({ status, detail }) {
  let warnings = detail.fleet?.warnings ?? [];
  // The cause of an outage has a notice of its own.
  for (const { error } of Object.values(status.ensembles)) {
    if (error) warnings = warnings.map((warning) => warning.replace(`: ${error}`, "."));
  }
  const lines = warnings.map((warning) => element("p", "sentence", ...prose(warning)));
  return [warnings.length > 0 && notice("warn", "The fleet view is not whole.", ...lines)];
}

/**
 * @param {Scene} scene
 * @param {"h2" | "h3"} level
 */
function absentSection(scene, level) {
  const { route, search, detail } = scene;
  const found = detail.fleet?.absent.filter((instance) => search.matches(absentText(instance))) ?? [];
  if (found.length === 0) return null;
  const draw = (/** @type {typeof found} */ first) => {
    const rows = first.map((instance) => absentRow(instance, route.service === null));
    return table("absent", ["State", "Instance", "Host", "Reason", "Since"], rows);
  };
  const summary = [count(found.length, "instance"), " ", detail.fleet?.stale && badge("warn", "stale")];
  return section(level, "absent", "Not registered", summary, panel(scene, "absent", found, draw, ""));
}

/** @param {Scene} scene */
function historySpan({ detail: { history } }) {
  if (!history) return [];
  const scope = "; it sees a service's instances change only while it has that service loaded";
  return ["of this agent since ", clock(history.since), !history.isWhole && ", less some that were dropped", scope];
}

/** @param {Scene} scene */
function eventsPanel(scene) {
  const { route, search, detail } = scene;
  const all = detail.history?.events ?? [];
  const found = all.filter((event) => search.matches(eventText(event)));
  const draw = (/** @type {typeof all} */ first) => {
    const rows = first.map((event) => eventRow(event, route.service === null));
    return table("events", ["Time", "Event", "About", "Cause"], rows);
  };
  const none = all.length > 0 ? "No event matches." : "This agent has recorded no event.";
  return panel(scene, "events", found, draw, detail.history ? none : LOADING);
}

/**
 * Gives the notice of skipped nodes where no one service is open.
 * @param {Scene} scene
 * @returns {View | null}
 */
export function overviewNotice({ route, status, catalog }) {
  return route.page === "services" && route.service === null ? skippedNotice(status, catalog.overview.skipped) : null;
}
