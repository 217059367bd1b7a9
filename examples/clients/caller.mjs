// Calls a service ten times a second, at the instances that the local agent lists. It needs Node.js 18 or later.
//
// Usage: node caller.mjs SERVICE PATH

import { setTimeout as sleep } from "node:timers/promises";

const AGENT = process.env.ZOOCAR_URL ?? "http://127.0.0.1:8761";
const ATTEMPTS = 3;

/** @typedef {{address: string, port: number, weight: number}} Instance */

/**
 * @param {string | URL} url
 * @param {number} timeoutMs
 * @returns {Promise<string>}
 */
async function get(url, timeoutMs) {
  const reply = await fetch(url, { signal: AbortSignal.timeout(timeoutMs) });
  const body = await reply.text();
  if (!reply.ok) throw new Error(`HTTP ${reply.status}`);
  return body;
}

/**
 * Gives the service's list, and then each new one.
 * @param {string} name
 * @param {(instances: Instance[]) => void} onList
 * @returns {Promise<never>}
 */
async function follow(name, onList) {
  let index = 0;
  for (;;) {
    const url = new URL(`/v1/services/${encodeURIComponent(name)}?index=${index}&wait=30s`, AGENT);
    try {
      const reply = JSON.parse(await get(url, 40_000));
      index = reply.index;
      onList(reply.instances);
    } catch (error) {
      // An agent that is away says nothing about the instances.
      console.error(`keeping the last list: ${error}`);
      await sleep(1000);
    }
  }
}

/**
 * Orders the instances at random, so that each comes first in proportion to its weight.
 * @param {Instance[]} instances
 * @returns {Instance[]}
 */
function shuffle(instances) {
  const ranked = instances.map((instance) => ({ instance, rank: Math.random() ** (1 / instance.weight) }));
  ranked.sort((a, b) => b.rank - a.rank);
  return ranked.map(({ instance }) => instance);
}

/**
 * Tries another instance after a failure, so the call must be safe to repeat.
 * @param {Instance[]} instances
 * @param {string} path
 * @returns {Promise<string>}
 */
async function call(instances, path) {
  /** @type {unknown} */
  let failure = new Error("the service has no instance");
  for (const { address, port } of shuffle(instances).slice(0, ATTEMPTS)) {
    const host = address.includes(":") ? `[${address}]` : address;
    try {
      return await get(`http://${host}:${port}${path}`, 5000);
    } catch (error) {
      failure = error;
    }
  }
  throw failure;
}

const [name, path] = process.argv.slice(2);
if (!name || !path) {
  console.error("Usage: node caller.mjs SERVICE PATH");
  process.exit(2);
}

/** @type {Instance[] | undefined} */
let current;
follow(name, (instances) => {
  current = instances;
});
for (;;) {
  if (current) {
    const line = await call(current, path).catch((error) => `failed: ${error}`);
    console.log(line.trim());
  }
  await sleep(100);
}
