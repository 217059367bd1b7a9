// From the model's objects to elements.

import { element, remembered } from "./dom.js";
import { defect, endpoint } from "./model.js";

/** @import { Child } from "./dom.js" */
/** @import { Check, Local, Match, Row, Status } from "./model.js" */
/** @typedef {"good" | "warn" | "bad" | ""} Tone */

const LABELS_SHOWN = 5;
const SOURCES_SHOWN = 3;
const HISTORY = 30;

/**
 * @param {number} number
 * @param {string} noun
 */
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/**
 * @param {Tone} tone
 * @param {string} text
 */
const badge = (tone, text) => element("span", `badge ${tone}`, text);

/**
 * The agent's messages put the names of settings in backticks.
 * @param {string} message
 */
const prose = (message) => message.split(/`([^`]+)`/).map((part, at) => (at % 2 ? element("code", "", part) : part));

/** @param {number} seconds */
function age(seconds) {
  if (seconds < 120) return count(seconds, "second");
  return seconds < 7200 ? count(Math.floor(seconds / 60), "minute") : count(Math.floor(seconds / 3600), "hour");
}

/** @param {Status} status */
export function notices({ zookeeper, config, cache, faults }) {
  /** @type {(tone: Tone, title: string, ...details: Child[]) => Element} */
  const notice = (tone, title, ...details) => element("div", `notice ${tone}`, element("strong", "", title), " ", ...details);
  const skipped = cache.skipped_nodes.slice(0, 3).map(({ path, reason }) => element("code", "", `${path}: ${reason}`));
  const sources = faults.filter(({ kind }) => kind === "source");
  return [
    zookeeper.error &&
      notice("bad", zookeeper.session ? "Cannot move to the new ZooKeeper settings." : "ZooKeeper is out of reach.", zookeeper.error),
    config.error && notice("bad", "The config file is not in force.", ...prose(config.error)),
    ...sources.slice(0, SOURCES_SHOWN).map(({ subject, error }) => notice("bad", `${subject}:`, ...prose(error))),
    sources.length > SOURCES_SHOWN && notice("bad", `${count(sources.length, "source")} of services have a fault.`, ...prose("`zoocar status` lists them all.")),
    ...cache.errors.slice(0, 3).map((error) => notice("bad", "ZooKeeper refuses a read.", error)),
    cache.stale > 0 &&
      notice("warn", `Serving ${count(cache.stale, "stale list")}.`, `The oldest was confirmed ${age(cache.stale_seconds)} ago.`),
    config.restart_needed.length > 0 && notice("warn", "A restart is needed to apply", config.restart_needed.join(", ")),
    cache.skipped > 0 && notice("warn", `Skipped ${count(cache.skipped, "node")} that cannot be understood.`, ...skipped),
  ].filter((shown) => shown instanceof Element);
}

/** @param {Status} status */
export function facts({ zookeeper, advertise, zone, listeners }) {
  /** @type {(name: string, value: Child, ...details: (string | null)[]) => Element} */
  const fact = (name, value, ...details) => {
    const lines = details.map((detail) => detail !== null && element("dd", "quiet", ...prose(detail)));
    return element("div", "panel", element("dt", "", name), element("dd", "value", value), ...lines);
  };
  const { state, server, session } = zookeeper;
  const tone = state === "connected" ? "good" : state === "connecting" ? "warn" : "bad";
  return [
    fact("ZooKeeper", element("span", `state ${tone}`, state), server, session ? `session ${session}` : "no session"),
    fact("Advertised address", advertise.address ?? "none", advertise.reason),
    fact("Zone", zone ?? "none", zone ? "set by `zone`" : "`zone` is not set"),
    fact("HTTP", listeners.http, `DNS on ${listeners.dns}`),
  ];
}

/** @param {Local} local */
function verdict({ drain, health, problems, registration: { state } }) {
  if (state === "conflict" || state === "refused") return badge("bad", state);
  if (drain) return badge("warn", "drained");
  if (health === "down") return badge("bad", "down");
  if (health === "unknown") return badge("", "starting");
  if (state === "registered") return problems.length > 0 ? badge("warn", "disabled") : badge("good", state);
  return badge("warn", state === "absent" ? "withdrawn" : "not confirmed");
}

/** @param {Check} check */
function checkLine({ kind, target, output, history }) {
  const unused = Array.from({ length: Math.max(0, HISTORY - history.length) }, () => element("i", ""));
  const runs = element("span", "history", ...unused, ...history.map((passed) => element("i", passed ? "pass" : "fail")));
  runs.role = "img";
  runs.title = `${history.filter(Boolean).length} of the last ${count(history.length, "run")} passed`;
  const result = element("code", "output quiet", output);
  result.title = output;
  return element("div", "check", runs, element("div", "", element("code", "", element("b", "", kind), ` ${target}`), result));
}

export const localService = remembered((/** @type {Local} */ local) =>
  element(
    "li",
    "",
    element("div", "verdict", verdict(local)),
    element(
      "div",
      "",
      element("strong", "", local.name),
      " ",
      element("code", "", endpoint(local)),
      element("span", "line quiet", `from ${local.origin}`),
      ...(local.registration.paths.length > 0 ? local.registration.paths : [local.id]).map((path) =>
        element("code", "line quiet", path),
      ),
    ),
    element("div", "checks", ...local.checks.map(checkLine)),
    ...local.problems.map((problem) => element("p", `problem ${local.drain ? "warn" : "bad"}`, problem)),
  ),
);

/**
 * @param {string} label
 * @param {string} href
 * @param {boolean} isCurrent
 * @param {Child[]} marks
 */
export function link(label, href, isCurrent, ...marks) {
  const made = element("a", "", element("span", "name", label), ...marks);
  made.href = href;
  if (isCurrent) made.ariaCurrent = "true";
  return made;
}

/**
 * @param {Match[]} matches
 * @returns {Element} The usable instances, and all of them if that differs.
 */
export function tally(matches) {
  const rows = matches.flatMap((match) => match.rows);
  const usable = rows.filter(({ instance }) => !defect(instance)).length;
  const figures = usable === rows.length ? [usable] : [usable, rows.length];
  const made = element("span", usable > 0 ? "tally" : "tally bad", figures.map((n) => n.toLocaleString("en")).join(" of "));
  made.title = `${usable} usable of ${count(rows.length, "instance")}`;
  return made;
}

/** @param {Match} match */
export function serviceMarks(match) {
  return match.service.loaded ? [match.service.stale && badge("warn", "stale"), tally([match])] : [badge("", "not loaded")];
}

/** @param {Row["instance"]} instance */
function labels({ tags, metadata }) {
  const all = [
    ...tags.map((tag) => element("span", "label tag", tag)),
    ...Object.entries(metadata).map(([key, value]) => element("span", "label", element("span", "quiet", `${key}=`), value)),
  ];
  const rest = all.splice(LABELS_SHOWN);
  const folded = rest.length > 0 && element("details", "", element("summary", "", `${rest.length} more`), ...rest);
  return element("td", "labels", ...all, folded);
}

export const instanceRow = remembered((/** @type {Row} */ { service, instance }) => {
  const unusable = defect(instance);
  return element(
    "tr",
    unusable ? "unusable" : "",
    element("td", "id", element("strong", "", service), element("code", "line quiet", instance.id)),
    element(
      "td",
      "address",
      element("code", "", endpoint(instance)),
      " ",
      instance.tls_port !== null && element("span", "label", `TLS ${instance.tls_port}`),
      unusable && badge("warn", unusable),
    ),
    element("td", "zone", instance.zone),
    element("td", "number", String(instance.weight)),
    labels(instance),
  );
});
