// What the page knows, kept current by the updates of feed.rs, and searches of it.

/**
 * @typedef {object} Instance
 * @property {string} id
 * @property {string} address
 * @property {number | null} port
 * @property {number | null} tls_port
 * @property {number} weight
 * @property {string | null} zone
 * @property {string[]} tags
 * @property {Record<string, string>} metadata
 * @property {boolean} enabled
 * @property {{tags: string[]}} [reserved]
 */

/** @typedef {{kind: string, target: string, health: string, output: string, history: boolean[]}} Check */

/**
 * @typedef {object} Local
 * @property {string} id
 * @property {string} name
 * @property {string} address
 * @property {number | null} port
 * @property {string} origin
 * @property {string} health
 * @property {object | null} drain
 * @property {Check[]} checks
 * @property {{state: string, paths: string[]}} registration
 * @property {string[]} problems
 */

/**
 * @typedef {object} Status
 * @property {string} version
 * @property {{http: string, dns: string}} listeners
 * @property {{address: string | null, reason: string}} advertise
 * @property {string | null} zone
 * @property {{state: string, session: string | null, server: string | null, error: string | null}} zookeeper
 * @property {{stale: number, stale_seconds: number, skipped: number, errors: string[],
 *   skipped_nodes: {path: string, reason: string}[]}} cache
 * @property {{error: string | null, restart_needed: string[]}} config
 * @property {{kind: string, subject: string, error: string}[]} faults
 */

/**
 * @typedef {object} Update
 * @property {boolean} first
 * @property {Status | null} status
 * @property {Local[]} local
 * @property {string[]} local_gone
 * @property {{name: string, loaded: boolean, stale: boolean, upserted: Instance[], removed: string[]}[]} services
 * @property {string[]} services_gone
 */

/** @typedef {{service: string, instance: Instance, text: string}} Row An instance, with the text that searches read. */

/**
 * @typedef {object} Service
 * @property {string} name
 * @property {boolean} loaded
 * @property {boolean} stale
 * @property {Map<string, Row>} rows By id, in order.
 */

/** @typedef {{service: Service, rows: Row[]}} Match */

const { compare } = new Intl.Collator(undefined, { numeric: true });

/**
 * @template T
 * @param {Map<string, T>} map
 */
const sorted = (map) => new Map([...map].sort(([a], [b]) => compare(a, b)));

/** @param {(string | null)[]} parts */
const searchText = (parts) => parts.join(" ").toLowerCase();

/**
 * @param {string} text
 * @param {string[]} words
 */
const hasAll = (text, words) => words.every((word) => text.includes(word));

/** @param {{address: string, port: number | null}} at */
export function endpoint({ address, port }) {
  if (port === null) return address;
  return address.includes(":") ? `[${address}]:${port}` : `${address}:${port}`;
}

/**
 * Why lookups leave the instance out, if they do.
 * @param {Instance} instance
 */
export function defect({ enabled, port, reserved }) {
  if (!enabled) return "disabled";
  if (reserved) return "reserved";
  return port === null ? "no port" : null;
}

/**
 * @param {string} service
 * @param {Instance} instance
 * @returns {Row}
 */
function row(service, instance) {
  const { id, zone, tags, metadata } = instance;
  const pairs = Object.entries(metadata).map(([key, value]) => `${key}=${value}`);
  return { service, instance, text: searchText([service, id, endpoint(instance), zone, defect(instance), ...tags, ...pairs]) };
}

export class Model {
  /** @type {Status | null} */
  status = null;
  /** @type {Map<string, Local>} */
  local = new Map();
  /** @type {Map<string, Service>} */
  services = new Map();

  /**
   * Says whether anything changed.
   * @param {Update} update
   */
  apply({ first, status, local, local_gone, services, services_gone }) {
    if (first) {
      this.local.clear();
      this.services.clear();
    }
    this.status = status ?? this.status;
    for (const id of local_gone) this.local.delete(id);
    for (const service of local) this.local.set(service.id, service);
    for (const name of services_gone) this.services.delete(name);
    const known = this.services.size;
    for (const { name, loaded, stale, upserted, removed } of services) {
      /** @type {Map<string, Row>} */
      const rows = this.services.get(name)?.rows ?? new Map();
      for (const id of removed) rows.delete(id);
      const kept = rows.size;
      for (const instance of upserted) rows.set(instance.id, row(name, instance));
      this.services.set(name, { name, loaded, stale, rows: rows.size > kept ? sorted(rows) : rows });
    }
    if (this.services.size > known) this.services = sorted(this.services);
    return status !== null || [local, local_gone, services, services_gone].some((changes) => changes.length > 0);
  }

  /**
   * Those with a problem come first.
   * @param {string[]} words In lower case.
   */
  findLocal(words) {
    return [...this.local.values()]
      .filter((local) => hasAll(searchText([local.name, local.id, endpoint(local), ...local.problems]), words))
      .sort((a, b) => Math.sign(b.problems.length) - Math.sign(a.problems.length) || compare(a.id, b.id));
  }

  /**
   * @param {string[]} words In lower case.
   * @returns {Match[]}
   */
  findServices(words) {
    return [...this.services.values()]
      .map((service) => ({ service, rows: [...service.rows.values()].filter(({ text }) => hasAll(text, words)) }))
      .filter(({ service, rows }) => rows.length > 0 || hasAll(service.name.toLowerCase(), words));
  }
}
