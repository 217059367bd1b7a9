// The rows of the fleet view and of the history.

import { element } from "./dom.js";
import { endpoint } from "./model.js";
import { address, serviceLink } from "./place.js";
import { searchText } from "./search.js";
import { ago, badge, clock, figure, prose } from "./words.js";

/** @import { Absent, Agent, AgentEvent } from "./model.js" */
/** @import { Tone } from "./words.js" */

/**
 * These are the states of instances and the kinds of events that have a colour.
 * @type {[Tone, string[]][]}
 */
const TONES = [
  ["good", ["registered", "up", "resumed", "connected", "instance_added", "fault_over"]],
  ["warn", ["drained", "disabled", "withdrawn", "not confirmed", "instance_removed"]],
  ["bad", ["down", "conflict", "refused", "disconnected", "reload_refused", "fault"]],
];

/** The cause of these is a reason that a person has typed. */
const ORDERS = ["drained", "weight_set"];

/** @param {string} state */
const toneOf = (state) => TONES.find(([, states]) => states.includes(state))?.[0] ?? "";

/** @param {string} state */
export const stateBadge = (state) => badge(toneOf(state), state.replaceAll("_", " "));

/**
 * Gives a badge such as "2 down" for each state.
 * @param {Absent[]} instances
 */
export function stateCounts(instances) {
  /** @type {Map<string, number>} */
  const counts = new Map();
  for (const { state } of instances) counts.set(state, (counts.get(state) ?? 0) + 1);
  return [...counts].sort().map(([state, number]) => badge(toneOf(state), `${figure(number)} ${state}`));
}

/** @param {Absent} instance */
export function absentText(instance) {
  const { service, id, host, zone, state, reason, by } = instance;
  return searchText([service, id, endpoint(instance), host, zone, state, reason, by]);
}

/**
 * @param {Absent} instance
 * @param {boolean} namesService
 */
export function absentRow(instance, namesService) {
  const { service, id, host, agent, state, reason, since, until, by } = instance;
  const why = ORDERS.includes(state) ? [reason] : prose(reason ?? "");
  return element(
    "tr",
    { "data-key": JSON.stringify([service, id, agent]) },
    element("td", "verdict", stateBadge(state)),
    element(
      "td",
      "id",
      namesService && element("strong", "line", serviceLink(service)),
      element("code", namesService ? "line quiet" : "line", id),
    ),
    element("td", "", element("span", "line host", host), element("code", "line quiet", endpoint(instance))),
    element(
      "td",
      "reason",
      element("span", "line", ...why),
      by && element("span", "line quiet", `by ${by}`),
      until && element("span", "line quiet", "until ", clock(until)),
    ),
    element("td", "since", since && clock(since), " ", since && element("span", "line quiet", ago(since))),
  );
}

/** @param {Agent} agent */
export const agentText = ({ id, host, address, zone, version }) => searchText([id, host, address, zone, version]);

/**
 * @param {Agent} agent
 * @param {Absent[]} absent Its own instances that are not registered.
 * @param {boolean} isThisOne
 */
export function agentRow(agent, absent, isThisOne) {
  const host = element("a", { href: address({ page: "agents", query: `"${agent.host}"` }) }, agent.host);
  return element(
    "tr",
    { "data-key": agent.id },
    element("td", "id", element("strong", "host", host), " ", isThisOne && badge("", "this agent")),
    element("td", "", element("code", "", agent.address)),
    element("td", "zone", agent.zone),
    element("td", "version", agent.version),
    element("td", "commands", agent.commands ? "obeyed" : element("span", "quiet", "off")),
    element("td", "owned", figure(agent.instances), " ", ...stateCounts(absent)),
  );
}

/** @param {AgentEvent} event */
export function eventText({ kind, service, id, subject, cause, by }) {
  return searchText([kind.replaceAll("_", " "), service, id, subject, cause, by]);
}

/**
 * @param {AgentEvent} event
 * @param {boolean} namesService
 */
export function eventRow({ sequence, time, kind, service, id, subject, cause, by }, namesService) {
  const what = ORDERS.includes(kind) ? [cause] : prose(cause);
  return element(
    "tr",
    { "data-key": String(sequence) },
    element("td", "quiet", clock(time)),
    element("td", "verdict", stateBadge(kind)),
    element("td", "about", namesService && service && element("strong", "", serviceLink(service)), " ", element("code", "", id ?? subject)),
    element("td", "reason", element("span", "", ...what), by && element("span", "line quiet", `by ${by}`)),
  );
}
