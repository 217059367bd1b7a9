// The services of this host, with their checks.

import { element } from "./dom.js";
import { stateBadge } from "./fleet.js";
import { labels } from "./instances.js";
import { endpoint, localState } from "./model.js";
import { serviceLink } from "./place.js";
import { clock, count, prose } from "./words.js";

/** @import { Child } from "./dom.js" */
/** @import { Check, Local } from "./model.js" */
/** @import { Search } from "./search.js" */

const HISTORY = 30;

/** @param {Check} check */
function checkLine({ kind, target, output, history }) {
  const unused = Array.from({ length: Math.max(0, HISTORY - history.length) }, () => element("i", ""));
  const title = `${history.filter(Boolean).length} of the last ${count(history.length, "run")} passed`;
  const results = history.map((passed) => element("i", passed ? "pass" : "fail"));
  const runs = element("span", { class: "history", role: "img", title }, ...unused, ...results);
  const probe = element("code", "", element("b", "", kind), ` ${target}`);
  return element("div", "check", runs, element("div", "", probe, element("code", { class: "output quiet", title: output }, output)));
}

/**
 * @param {string} what
 * @param {{reason: string, until: string | null, by?: string | null}} order
 * @returns {Child[]}
 */
function orderLine(what, { reason, until, by }) {
  return [what, by && ` by ${by}`, until && " until ", until && clock(until), reason && `: ${reason}`];
}

/** @param {Local} local */
function remarks({ drain, weight_override: override, problems, warnings }) {
  // A drain is the first problem. A failed check's problem quotes the service's own reply.
  const others = problems.slice(drain ? 1 : 0).map((problem) => (problem.includes(" check fails: ") ? [problem] : prose(problem)));
  const weight = override && orderLine(`Weight overridden to ${override.weight}, from ${override.configured}`, override);
  return [
    drain && element("p", "problem warn", ...orderLine("Drained", drain)),
    weight && element("p", "problem override", ...weight),
    ...others.map((problem) => element("p", "problem bad", ...problem)),
    ...warnings.map((warning) => element("p", "problem warning warn", ...prose(warning))),
  ];
}

/**
 * @param {Local} local
 * @param {Search} search
 */
export function localService(local, search) {
  const paths = local.registration.paths.length > 0 ? local.registration.paths : [local.id];
  const identity = element(
    "div",
    "",
    element("strong", "", serviceLink(local.name)),
    " ",
    element("code", "", endpoint(local)),
    " ",
    local.tls_port !== null && element("span", "label", `TLS ${local.tls_port}`),
    element("span", "line quiet", `from ${local.origin}`, local.zone && `, in ${local.zone}`),
    element("div", "", ...paths.map((path) => element("code", "line quiet", path))),
    element("div", "labels", ...labels(`local ${local.id}`, local, search)),
  );
  return element(
    "li",
    { "data-key": local.id },
    element("div", "verdict", stateBadge(localState(local))),
    identity,
    element("div", "checks", ...local.checks.map(checkLine)),
    ...remarks(local),
  );
}
