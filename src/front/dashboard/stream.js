// One of the agent's event streams. It is read with `fetch`, because an EventSource does not say why it was refused.

const RETRY_MS = 2000;
/** The agent says something every few seconds, so after this long the page no longer calls itself live. */
const DOUBT_MS = 8000;
/** After this long it gives the connection up. */
const SILENCE_MS = 20000;

/** @typedef {"connecting" | "live" | "lost" | "refused"} StreamState */

/** @template Update */
export class Stream {
  /** @type {StreamState} */
  state = "connecting";
  #connection = new AbortController();
  /** @type {number[]} */
  #timers = [];
  #url;
  #model;
  #changed;

  /**
   * @param {string} query
   * @param {{apply(update: Update): boolean}} model
   * @param {() => void} changed It is called after the model or the state has changed.
   */
  constructor(query, model, changed) {
    // The page's own address may hold a password, which `fetch` refuses.
    this.#url = new URL(`dashboard/events${query}`, location.origin + location.pathname);
    this.#model = model;
    this.#changed = changed;
  }

  close() {
    this.#connection.abort();
    this.#clearTimers();
    if (this.state === "live") this.state = "connecting";
  }

  /** A refused stream stays closed, since each attempt would make the browser ask for the password again. */
  async open() {
    this.close();
    if (this.state === "refused") return;
    this.#connection = new AbortController();
    const { signal } = this.#connection;
    this.#expectData();
    const isRefused = await this.#read(signal).then(
      (status) => status === 401 || status === 403,
      (error) => {
        // Any failure of the network is a TypeError, or an AbortError in Firefox.
        if (!(error instanceof TypeError || error instanceof DOMException)) reportError(error);
        return false;
      },
    );
    if (signal.aborted) return;
    this.#clearTimers();
    if (!isRefused) this.#after(RETRY_MS, () => this.open());
    this.#enter(isRefused ? "refused" : "lost");
  }

  /**
   * Gives the HTTP status once the stream has ended.
   * @param {AbortSignal} signal
   */
  async #read(signal) {
    const response = await fetch(this.#url, { signal, cache: "no-store" });
    if (!response.ok || !response.body) return response.status;
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    for (;;) {
      const { done, value } = await reader.read();
      if (done || signal.aborted) return response.status;
      this.#expectData();
      const lines = value.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop() ?? "";
      for (const line of lines) {
        if (line.startsWith("data: ")) this.#take(JSON.parse(line.slice("data: ".length)));
      }
    }
  }

  /** @param {Update} update */
  #take(update) {
    const hasChanged = this.#model.apply(update);
    if (hasChanged || this.state !== "live") this.#enter("live");
  }

  /** @param {StreamState} state */
  #enter(state) {
    this.state = state;
    // A fault in drawing must not pass for one of the connection.
    queueMicrotask(this.#changed);
  }

  #expectData() {
    this.#clearTimers();
    this.#after(DOUBT_MS, () => this.#enter("lost"));
    this.#after(SILENCE_MS, () => this.open());
  }

  /**
   * @param {number} delay
   * @param {() => void} action
   */
  #after(delay, action) {
    this.#timers.push(window.setTimeout(action, delay));
  }

  #clearTimers() {
    for (const timer of this.#timers) clearTimeout(timer);
    this.#timers = [];
  }
}
