// @ts-check
// Calls to the admin API. Addresses are relative, so the page also works under a proxy's prefix.

import { redraw } from "./dom.js";
import { signOut, token } from "./session.js";

const READ_WITHIN_MS = 5000;
const CHANGE_WITHIN_MS = 30_000;

/** @typedef {Record<string, string> | string[][]} Query */

/**
 * @template T
 * @param {string} method
 * @param {string} path Under `/v1/`.
 * @param {{query?: Query, body?: object}} [parts]
 * @returns {Promise<T>}
 */
export async function call(method, path, parts) {
  return (await send(method, path, parts)).json();
}

/**
 * Fails with a message for the user unless the answer is a success.
 * @param {string} method
 * @param {string} path
 * @param {{query?: Query, body?: object}} [parts]
 */
export async function send(method, path, { query = {}, body } = {}) {
  const sent = token();
  // A header holds bytes, and the node compares them with the token's UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(sent ?? ""));
  const response = await fetch(`v1/${path}?${new URLSearchParams(query)}`, {
    method,
    headers: { authorization: `Bearer ${bytes}`, ...(body && { "content-type": "application/json" }) },
    body: body ? JSON.stringify(body) : null,
    signal: AbortSignal.timeout(method === "GET" ? READ_WITHIN_MS : CHANGE_WITHIN_MS),
  }).catch((cause) => {
    throw new Error("The node did not answer.", { cause });
  });
  if (response.ok) return response;
  if (response.status === 401 && sent !== null && sent === token()) signOut("This node does not accept that token.");
  const problem = await response.json().catch(() => ({}));
  throw new Error(problem.detail ?? `The node answered with status ${response.status}.`);
}

/** @param {unknown} error */
export function explain(error) {
  return error instanceof Error ? error.message : String(error);
}

/**
 * The latest answer to a question that is asked again and again. An answer that was overtaken is dropped.
 * @template T
 */
export class Reading {
  /** @type {T | null} */
  value = null;
  error = "";
  #asked = 0;
  #pending = 0;
  #ask;

  /** @param {() => Promise<T>} ask */
  constructor(ask) {
    this.#ask = ask;
  }

  /** Asks now, because the question or its answer has changed. */
  async load() {
    const turn = ++this.#asked;
    this.#pending++;
    try {
      const value = await this.#ask();
      if (turn === this.#asked) [this.value, this.error] = [value, ""];
    } catch (error) {
      if (turn === this.#asked) this.error = explain(error);
    }
    this.#pending--;
    redraw();
  }

  /** Asks unless an answer is on its way, so that a slow node gets no pile of calls. */
  refresh() {
    if (this.#pending === 0) void this.load();
  }

  forget() {
    this.#asked++;
    [this.value, this.error] = [null, ""];
  }
}
