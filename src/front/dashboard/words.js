// The small pieces that every part of the page is made of.

import { element } from "./dom.js";

/** @import { Child } from "./dom.js" */
/** @typedef {"good" | "warn" | "bad" | ""} Tone */

/** @param {number} number */
export const figure = (number) => number.toLocaleString("en");

/**
 * @param {number} number
 * @param {string} noun
 */
export const count = (number, noun) => `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;

/**
 * @param {Tone} tone
 * @param {string} text
 */
export const badge = (tone, text) => element("span", `badge ${tone}`, text);

/**
 * The agent's messages put the names of settings in backticks. Users' own text must not pass through here.
 * @param {string} message
 */
export const prose = (message) => message.split(/`([^`]+)`/).map((part, at) => (at % 2 ? element("code", "", part) : part));

/** @param {number} seconds */
export function age(seconds) {
  if (seconds < 120) return count(seconds, "second");
  if (seconds < 2 * 3600) return count(Math.floor(seconds / 60), "minute");
  if (seconds < 2 * 86400) return count(Math.floor(seconds / 3600), "hour");
  return count(Math.floor(seconds / 86400), "day");
}

/**
 * Shows a time in the browser's zone, with its date unless that is today.
 * @param {string} time In RFC 3339.
 */
export function clock(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  const day = isToday ? "" : `${date.toLocaleDateString("en", { month: "short", day: "numeric" })}, `;
  return element("time", { datetime: time, title: time }, day + date.toLocaleTimeString("en", { hourCycle: "h23" }));
}

/** @param {string} time In RFC 3339. */
export function ago(time) {
  const seconds = Math.floor((Date.now() - Date.parse(time)) / 1000);
  return seconds < 120 ? "just now" : `${age(seconds)} ago`;
}

/**
 * @param {string} key It names the fold on its page, so that Back finds it open again.
 * @param {Child} summary
 * @param {Child[]} hidden
 */
export function fold(key, summary, ...hidden) {
  return element("details", { "data-key": key }, element("summary", "", summary), ...hidden);
}

/**
 * Shows the first few items, and folds the rest.
 * @param {string} key
 * @param {number} few
 * @param {Child[]} items
 */
export function firstFew(key, few, items) {
  const rest = items.slice(few);
  return [...items.slice(0, few), rest.length > 0 && fold(key, `${figure(rest.length)} more`, ...rest)];
}

/**
 * @param {string} id The id of its body, which is also the class of the table.
 * @param {string[]} headings
 * @param {Child[]} rows
 */
export function table(id, headings, rows) {
  if (rows.length === 0) return null;
  const head = element("tr", "", ...headings.map((heading) => element("th", { scope: "col" }, heading)));
  return element("table", id, element("thead", "", head), element("tbody", { id }, ...rows));
}
