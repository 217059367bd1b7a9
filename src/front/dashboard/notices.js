// The state of the agent itself: whether the page can be believed, what is degraded, and its main settings.

import { element, keyed } from "./dom.js";
import { serviceLink } from "./place.js";
import { age, count, firstFew, prose } from "./words.js";

/** @import { Child } from "./dom.js" */
/** @import { Catalog, Ensemble, SkippedNode, Status, Troubles } from "./model.js" */
/** @import { StreamState } from "./stream.js" */
/** @import { Tone } from "./words.js" */

const LINES_SHOWN = 3;

/** A kind that is not here has a title made of its name. */
const FAULT_TITLES = new Map([
  ["source", "A source of services has a fault."],
  ["template", "A template's file is not current."],
  ["read", "ZooKeeper refuses a read."],
  ["missing_root", "A registry's root is missing."],
  ["removal", "ZooKeeper refuses to remove a node."],
  ["resolver", "A host name does not resolve."],
  ["resources", "The agent is short of resources."],
  ["zookeeper", "The ZooKeeper settings have a fault."],
  ["fleet", "The fleet view has a fault."],
]);

/**
 * @param {Tone} tone
 * @param {string} title
 * @param {Child[]} details
 */
export function notice(tone, title, ...details) {
  return keyed(title, element("div", `notice ${tone}`, element("strong", "", title), " ", ...details));
}

/**
 * @param {Tone} tone
 * @param {string} title
 * @param {Child[][]} lines
 */
function listing(tone, title, lines, shown = LINES_SHOWN) {
  if (lines.length === 0) return null;
  const views = lines.map((line) => element("p", "", ...line));
  return notice(tone, title, ...firstFew(title, shown, views));
}

/**
 * @param {string} name
 * @param {Status["ensembles"]} all
 */
const ensembleTitle = (name, all) => (Object.keys(all).length === 1 ? "ZooKeeper" : `Ensemble ${name}`);

/**
 * Says in a word and a sentence how far the page can be believed. The header keeps both in view.
 * @param {StreamState} stream
 * @param {Catalog} catalog
 * @returns {{tone: Tone, word: string, sentence: string}}
 */
export function freshness(stream, { status, overview, services }) {
  if (stream === "refused") {
    return { tone: "bad", word: "Refused", sentence: "The agent refuses this page now. Reload it to give the token." };
  }
  if (stream === "lost") {
    const sentence = `The agent does not answer.${status ? " This is what it said last." : ""}`;
    return { tone: "bad", word: "Reconnecting", sentence };
  }
  if (stream === "connecting" || !status) return { tone: "", word: "Connecting", sentence: "" };

  const sentences = [];
  for (const [name, { state }] of Object.entries(status.ensembles)) {
    if (state === "connected") continue;
    sentences.push(`${ensembleTitle(name, status.ensembles)} ${state === "connecting" ? "has not answered yet" : "is out of reach"}.`);
  }
  if (overview.stale_seconds !== null) {
    // If the agent itself is late, every list is stale and none is marked.
    const stale = [...services.values()].filter((service) => service.stale).length || services.size;
    const oldest = age(Math.max(1, overview.stale_seconds));
    sentences.push(`Serving ${count(stale, "stale list")}, up to ${oldest} old.`);
    return { tone: "warn", word: "Stale", sentence: sentences.join(" ") };
  }
  if (sentences.length > 0) return { tone: "warn", word: "Degraded", sentence: sentences.join(" ") };
  return { tone: "good", word: "Live", sentence: "" };
}

/** @param {Status} status */
export function agentNotices(status) {
  const { ensembles, config } = status;
  const links = Object.entries(ensembles).map(([name, { error, session }]) => {
    const title = ensembleTitle(name, ensembles);
    const trouble = session ? "gives no session under the new settings" : "gives no session";
    return error !== null && notice("bad", `${title} ${trouble}.`, ...prose(error));
  });
  return [
    ...links,
    config.error !== null && notice("bad", "The config file is not in force.", element("span", "message", ...prose(config.error))),
    ...faultNotices(status),
    config.restart_needed.length > 0 && notice("warn", "A restart is needed to apply", config.restart_needed.join(", ")),
  ];
}

/**
 * Gives one notice for each kind of fault.
 * @param {Status} status
 */
function faultNotices({ faults, templates, cache }) {
  const all = [...faults];
  for (const { destination, state, error } of templates) {
    const isRaised = faults.some(({ kind, subject }) => kind === "template" && subject === destination);
    if (state === "failed" && !isRaised) all.push({ kind: "template", subject: destination, error: error ?? state });
  }
  for (const error of cache.errors) {
    if (!faults.some((fault) => fault.error.includes(error))) all.push({ kind: "read", subject: "", error });
  }
  const kinds = new Set(all.map(({ kind }) => kind));
  return [...kinds].map((kind) => {
    const title = FAULT_TITLES.get(kind) ?? `The ${kind.replaceAll("_", " ")} has a fault.`;
    const lines = all.filter((fault) => fault.kind === kind).map(faultLine);
    return listing(kind === "fleet" ? "warn" : "bad", title, lines);
  });
}

/** @param {Status["faults"][number]} fault */
function faultLine({ subject, error }) {
  const named = error.includes(subject) ? [] : [element("code", "", subject), ": "];
  return [...named, element("span", "message", ...prose(error))];
}

/** @param {SkippedNode} node */
const nodeLine = ({ path, reason }) => [element("code", "", path), ": ", ...prose(reason)];

/** @param {number} skipped */
const skippedTitle = (skipped) => `Skipped ${count(skipped, "node")} that cannot be understood.`;

/**
 * Names each service that has such nodes, with one example. The service's own page lists them.
 * @param {Status} status
 * @param {Record<string, number>} byService
 */
export function skippedNotice({ cache }, byService) {
  const lines = Object.entries(byService).map(([service, skipped]) => {
    const example = cache.skipped_nodes.find((node) => node.service === service);
    return [serviceLink(service), ` has ${skipped}`, ...(example ? [skipped > 1 ? ", such as " : ": ", ...nodeLine(example)] : [])];
  });
  return listing("warn", skippedTitle(cache.skipped), lines);
}

/** @param {Troubles} troubles Those of one service. */
export function serviceNotices({ skipped, skipped_nodes, notices, errors }) {
  const unnamed = skipped - skipped_nodes.length;
  const lines = [...skipped_nodes.map(nodeLine), ...(unnamed > 0 ? [[`${count(unnamed, "node")} more are not named here.`]] : [])];
  return [
    listing("bad", "ZooKeeper refuses a read of this service.", errors.map(prose)),
    listing("warn", skippedTitle(skipped), lines, 10),
    listing("", "Lookups may differ from what Java consumers see.", notices.map(nodeLine)),
  ];
}

/**
 * @param {string} name
 * @param {Child} value
 * @param {(string | null)[]} details
 */
function fact(name, value, ...details) {
  const lines = details.map((detail) => detail !== null && element("dd", "quiet", ...prose(detail)));
  return element("div", "panel", element("dt", "", name), element("dd", "value", value), ...lines);
}

/**
 * @param {string} title
 * @param {Ensemble} ensemble
 */
function ensembleFact(title, { state, server, session }) {
  const tone = state === "connected" ? "good" : state === "connecting" ? "warn" : "bad";
  return fact(title, element("span", `state ${tone}`, state), server, session ? `session ${session}` : "no session");
}

/** @param {Status} status */
export function facts({ ensembles, advertise, zone, listeners }) {
  return element(
    "dl",
    { id: "facts" },
    ...Object.entries(ensembles).map(([name, ensemble]) => ensembleFact(ensembleTitle(name, ensembles), ensemble)),
    fact("Advertised address", advertise.address ?? "none", advertise.reason),
    fact("Zone", zone ?? "none", zone ? "set by `zone`" : "`zone` is not set"),
    fact("HTTP", listeners.http, `DNS on ${listeners.dns}`),
  );
}
