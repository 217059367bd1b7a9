// What the page knows. `Catalog` follows the updates of feed.rs, and `Detail` those of detail.rs.

import { searchText } from "./search.js";

/** @import { Search } from "./search.js" */

/**
 * What an instance publishes, beside its address.
 * @typedef {object} Labelled
 * @property {string[]} tags
 * @property {Record<string, string>} metadata
 * @property {string} [uri]
 * @property {string | null} payload As JSON.
 */

/** @typedef {{id: string, address: string, port: number | null}} Located */

/**
 * @typedef {Located & Labelled & {
 *   tls_port: number | null, weight: number, zone: string | null, enabled: boolean, reserved?: object
 * }} Instance
 */

/** @typedef {{kind: string, target: string, health: string, output: string, history: boolean[]}} Check */

/**
 * @typedef {Located & Labelled & {
 *   name: string, tls_port: number | null, zone: string | null, origin: string, health: string,
 *   drain: {by: string | null, reason: string, until: string | null} | null,
 *   weight_override: {weight: number, configured: number, reason: string, until: string | null} | null,
 *   checks: Check[], registration: {state: string, paths: string[]}, problems: string[], warnings: string[]
 * }} Local
 */

/** @typedef {{state: string, session: string | null, server: string | null, error: string | null}} Ensemble */
/** @typedef {{service: string, path: string, reason: string}} SkippedNode */
/** @typedef {{skipped: number, skipped_nodes: SkippedNode[], notices: SkippedNode[], errors: string[]}} Troubles */

/**
 * @typedef {object} Status
 * @property {string} version
 * @property {{http: string, dns: string}} listeners
 * @property {{address: string | null, reason: string}} advertise
 * @property {string | null} zone
 * @property {Record<string, Ensemble>} ensembles
 * @property {Troubles} cache
 * @property {{service: string, id: string}[]} hidden_instances
 * @property {{error: string | null, restart_needed: string[]}} config
 * @property {{kind: string, subject: string, error: string}[]} faults
 * @property {{destination: string, state: string, error: string | null}[]} templates
 */

/** @typedef {{names_known: boolean, stale_seconds: number | null, skipped: Record<string, number>}} Overview */

/**
 * @typedef {object} CatalogUpdate
 * @property {boolean} first
 * @property {Status | null} status
 * @property {Overview | null} overview
 * @property {Local[]} local
 * @property {string[]} local_gone
 * @property {{
 *   name: string, loaded: boolean, stale: boolean, fallback: boolean,
 *   upserted: Instance[], payloads: [string, string][], removed: string[]
 * }[]} services
 * @property {string[]} services_gone
 */

/** @typedef {{service: string, instance: Instance, text: string}} Row An instance, with the text that searches read. */

/**
 * @typedef {object} Service
 * @property {string} name
 * @property {boolean} loaded
 * @property {boolean} stale
 * @property {boolean} fallback Its instances are from a registry other than the most preferred ones.
 * @property {Map<string, Row>} rows By id, in order.
 */

/** @typedef {{service: Service, rows: Row[]}} Match */

/**
 * An instance that no registry lists.
 * @typedef {Located & {
 *   service: string, host: string | null, agent: string | null, zone: string | null, state: string,
 *   reason: string | null, since: string | null, until: string | null, by: string | null
 * }} Absent
 */

/**
 * @typedef {{
 *   id: string, host: string, address: string | null, version: string, zone: string | null, commands: boolean, instances: number
 * }} Agent
 */

/**
 * @typedef {object} Fleet
 * @property {Absent[]} absent
 * @property {[string, number | null, string][]} hosts
 * @property {Agent[] | null} agents
 * @property {boolean} stale
 * @property {string[]} warnings
 */

/**
 * @typedef {{
 *   sequence: number, time: string, kind: string, service: string | null, id: string | null, subject: string | null,
 *   cause: string, by: string | null
 * }} AgentEvent
 */

/**
 * @typedef {object} DetailUpdate
 * @property {boolean} first
 * @property {Fleet | null} fleet
 * @property {Troubles | null} troubles
 * @property {{events: AgentEvent[], dropped: object[], recorded_since: string} | null} history
 */

/** This is more than an agent keeps, so a search finds every event that the agent still has. */
const MAX_EVENTS = 5000;

const { compare } = new Intl.Collator(undefined, { numeric: true });

/**
 * @template T
 * @param {Map<string, T>} map
 */
const sorted = (map) => new Map([...map].sort(([a], [b]) => compare(a, b)));

/**
 * Lookups ignore the letter case of a name, and so does the page.
 * @param {string} a
 * @param {string} b
 */
export const isSameName = (a, b) => a.toLowerCase() === b.toLowerCase();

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

/** @param {Local} local */
export function localState({ drain, health, problems, registration: { state } }) {
  if (state === "conflict" || state === "refused") return state;
  if (drain) return "drained";
  if (health === "down") return "down";
  if (health === "unknown") return "starting";
  if (state === "registered") return problems.length > 0 ? "disabled" : state;
  return state === "absent" ? "withdrawn" : "not confirmed";
}

/** @param {Instance | Local} instance */
function publishedValues(instance) {
  const { id, address, tls_port, zone, tags, metadata, uri, payload } = instance;
  const pairs = Object.entries(metadata).map(([key, value]) => `${key}=${value}`);
  const tls = tls_port !== null && `TLS ${endpoint({ address, port: tls_port })}`;
  return [id, endpoint(instance), tls, zone, ...tags, ...pairs, uri && `uri=${uri}`, payload && `payload=${payload}`];
}

/** @param {Local} local */
function localText(local) {
  const { name, origin, drain, weight_override, problems, warnings } = local;
  const override = weight_override && `weight overridden ${weight_override.reason}`;
  const checks = local.checks.map(({ kind, target }) => `${kind} ${target}`);
  const state = [localState(local), drain?.by, override, ...problems, ...warnings];
  return searchText([name, origin, ...publishedValues(local), ...state, ...checks]);
}

/**
 * Lower ranks need more attention.
 * @param {Local} local
 */
function rank({ problems, warnings }) {
  if (problems.length > 0) return 0;
  return warnings.length > 0 ? 1 : 2;
}

export class Catalog {
  /** @type {Status | null} */
  status = null;
  /** @type {Overview} */
  overview = { names_known: false, stale_seconds: null, skipped: {} };
  /** @type {Map<string, Local>} */
  local = new Map();
  /** @type {Map<string, Service>} */
  services = new Map();

  /**
   * Says whether anything changed.
   * @param {CatalogUpdate} update
   */
  apply({ first, status, overview, local, local_gone, services, services_gone }) {
    if (first) {
      this.local.clear();
      this.services.clear();
    }
    this.status = status ?? this.status;
    this.overview = overview ?? this.overview;
    for (const id of local_gone) this.local.delete(id);
    for (const service of local) this.local.set(service.id, service);
    for (const name of services_gone) this.services.delete(name);
    const known = this.services.size;
    for (const service of services) this.#applyToService(service);
    if (this.services.size > known) this.services = sorted(this.services);
    const lists = [local, local_gone, services, services_gone];
    return status !== null || overview !== null || lists.some((changes) => changes.length > 0);
  }

  /** @param {CatalogUpdate["services"][number]} update */
  #applyToService({ name, loaded, stale, fallback, upserted, payloads, removed }) {
    /** @type {Map<string, Row>} */
    const rows = this.services.get(name)?.rows ?? new Map();
    for (const id of removed) rows.delete(id);
    const kept = rows.size;
    const payloadOf = new Map(payloads);
    for (const sent of upserted) {
      const instance = { ...sent, payload: payloadOf.get(sent.id) ?? null };
      const text = searchText([name, defect(instance), ...publishedValues(instance)]);
      rows.set(instance.id, { service: name, instance, text });
    }
    this.services.set(name, { name, loaded, stale, fallback, rows: rows.size > kept ? sorted(rows) : rows });
  }

  /**
   * Gives the service that a lookup of this name would find.
   * @param {string} name
   */
  service(name) {
    const exact = this.services.get(name) ?? this.services.get(name.toLowerCase());
    return exact ?? [...this.services.values()].find((service) => isSameName(service.name, name));
  }

  /**
   * Those with a problem come first.
   * @param {Search} search
   */
  findLocal(search) {
    const found = [...this.local.values()].filter((local) => search.isEmpty || search.matches(localText(local)));
    return found.sort((a, b) => rank(a) - rank(b) || compare(a.id, b.id));
  }

  /**
   * @param {Search} search
   * @returns {Match[]}
   */
  findServices(search) {
    return [...this.services.values()]
      .map((service) => ({ service, rows: [...service.rows.values()].filter(({ text }) => search.matches(text)) }))
      .filter(({ service, rows }) => rows.length > 0 || search.matches(service.name));
  }
}

/** What only the open page needs. Each part is null until it has come. */
export class Detail {
  /** @type {Fleet | null} */
  fleet = null;
  /** @type {Troubles | null} */
  troubles = null;
  /**
   * The events are newest first.
   * @type {{events: AgentEvent[], isWhole: boolean, since: string} | null}
   */
  history = null;

  /**
   * Says whether anything changed.
   * @param {DetailUpdate} update
   */
  apply({ first, fleet, troubles, history }) {
    this.fleet = fleet ?? this.fleet;
    this.troubles = troubles ?? this.troubles;
    if (history) {
      const earlier = first ? null : this.history;
      const events = [...history.events.toReversed(), ...(earlier?.events ?? [])].slice(0, MAX_EVENTS);
      const isWhole = (earlier?.isWhole ?? true) && history.dropped.length === 0 && events.length < MAX_EVENTS;
      this.history = { events, isWhole, since: history.recorded_since };
    }
    return fleet !== null || troubles !== null || history !== null;
  }
}
