// The registered instances, and the list of their services.

import { element, keyed } from "./dom.js";
import { defect, endpoint } from "./model.js";
import { serviceLink } from "./place.js";
import { badge, count, figure, firstFew, fold } from "./words.js";

/** @import { Child, View } from "./dom.js" */
/** @import { Labelled, Match, Row } from "./model.js" */
/** @import { Search } from "./search.js" */

/**
 * What a row shows beside its instance.
 * @typedef {object} Marks
 * @property {boolean} namesService
 * @property {boolean} isStale
 * @property {boolean} isAvoided Picks avoid it, because of reported errors.
 * @property {string | undefined} host
 */

/** @typedef {{kind: string, key: string, value: string}} Label */

const LABELS_SHOWN = 5;
/** A longer value is folded, and this much of it shows. */
const EXCERPT = 44;

/**
 * Most rows stay as they are through an update, and their views are not made again.
 * @type {WeakMap<Row, {inputs: string, view: View}>}
 */
const rowViews = new WeakMap();

/**
 * Gives a part of the text, with what the search found in it marked.
 * @param {string} text
 * @param {Search} search
 * @param {number} length
 */
function excerpt(text, search, length) {
  const found = search.locate(text) ?? { start: 0, end: 0 };
  const from = found.end <= length ? 0 : Math.max(0, found.start - Math.floor(length / 3));
  const to = Math.max(from + length, found.end);
  return [
    (from > 0 ? "…" : "") + text.slice(from, found.start),
    found.end > found.start && element("mark", "", text.slice(found.start, found.end)),
    text.slice(found.end, to) + (to < text.length ? "…" : ""),
  ];
}

/**
 * @param {string} owner
 * @param {Label} label
 * @param {Search} search
 */
function labelView(owner, { kind, key, value }, search) {
  const isFound = search.locate(key + value) !== null;
  const classes = `label ${kind}${isFound ? " found" : ""}`;
  const name = key !== "" && element("span", "quiet", key);
  const short = element("span", classes, name, ...excerpt(value, search, EXCERPT));
  const identity = JSON.stringify([owner, kind, key || value]);
  if (value.length <= EXCERPT) return keyed(identity, short);
  return fold(identity, short, element("code", "whole", ...excerpt(value, search, Infinity)));
}

/**
 * A label that the search finds is never folded away.
 * @param {string} owner It tells this instance from the others on the page.
 * @param {Labelled} instance
 * @param {Search} search
 */
export function labels(owner, { tags, metadata, uri, payload }, search) {
  /** @type {Label[]} */
  const all = [...new Set(tags)].map((value) => ({ kind: "tag", key: "", value }));
  if (uri) all.push({ kind: "uri", key: "uri=", value: uri });
  if (payload) all.push({ kind: "payload", key: "payload=", value: payload });
  for (const [key, value] of Object.entries(metadata)) all.push({ kind: "meta", key: `${key}=`, value });

  const shown = new Set(all.filter(({ key, value }, at) => at < LABELS_SHOWN || search.locate(key + value)));
  const ordered = [...shown, ...all.filter((label) => !shown.has(label))];
  return firstFew(owner, shown.size, ordered.map((label) => labelView(owner, label, search)));
}

/**
 * @param {Row} row
 * @param {Marks} marks
 * @param {Search} search
 */
export function instanceRow(row, marks, search) {
  const inputs = JSON.stringify([marks, search.query]);
  const known = rowViews.get(row);
  if (known?.inputs === inputs) return known.view;
  const view = makeInstanceRow(row, marks, search);
  rowViews.set(row, { inputs, view });
  return view;
}

/**
 * @param {Row} row
 * @param {Marks} marks
 * @param {Search} search
 */
function makeInstanceRow({ service, instance }, { namesService, isStale, isAvoided, host }, search) {
  const key = JSON.stringify([service, instance.id]);
  const unusable = defect(instance);
  return element(
    "tr",
    { class: unusable ? "unusable" : "", "data-key": key },
    element(
      "td",
      "id",
      namesService && element("strong", "line", serviceLink(service)),
      element("code", namesService ? "line quiet" : "line", instance.id),
      host && element("span", "line quiet host", `on ${host}`),
    ),
    element(
      "td",
      "address",
      element("code", "", endpoint(instance)),
      " ",
      instance.tls_port !== null && element("span", "label", `TLS ${instance.tls_port}`),
      unusable && badge("warn", unusable),
      isAvoided && badge("warn", "avoided by picks"),
      isStale && badge("warn", "stale"),
    ),
    element("td", "zone", instance.zone),
    element("td", "number weight", String(instance.weight)),
    element("td", "labels", ...labels(key, instance, search)),
  );
}

/**
 * Only the current link is a stop for Tab. The arrow keys reach the others.
 * @param {string} label
 * @param {string} href
 * @param {boolean} isCurrent
 * @param {Child[]} marks
 */
export function sidebarLink(label, href, isCurrent, ...marks) {
  const attributes = { href, "aria-current": isCurrent ? "true" : undefined, tabindex: isCurrent ? "0" : "-1" };
  return element("a", attributes, element("span", "name", label), ...marks);
}

/**
 * Gives the number of usable instances, and of all if that differs.
 * @param {Row[]} rows
 */
export function tally(rows) {
  const usable = rows.filter(({ instance }) => !defect(instance)).length;
  const text = usable === rows.length ? figure(usable) : `${figure(usable)} of ${figure(rows.length)}`;
  const title = `${usable} usable of ${count(rows.length, "instance")}`;
  return element("span", { class: usable > 0 ? "tally" : "tally bad", title }, text);
}

/**
 * @param {Match} match
 * @param {number} skipped
 */
export function serviceMarks({ service, rows }, skipped) {
  return [
    skipped > 0 && badge("warn", `${figure(skipped)} skipped`),
    service.fallback && badge("warn", "fallback"),
    service.stale && badge("warn", "stale"),
    service.loaded ? tally(rows) : badge("", "not loaded"),
  ];
}
