/** @import { Calls } from "../api" */
import { part } from "./dom.js";

export class Refusal extends Error {
  /** @param {{code: string, message: string}} failure */
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/**
 * @template T
 * @param {string} path
 * @param {RequestInit} [init]
 * @returns {Promise<T>}
 */
export async function ask(path, init) {
  const gone = () => {
    throw new Refusal({ code: "unavailable", message: "there is no answer from this address" });
  };
  const response = await fetch(`/api/${path}`, init).catch(gone);
  const body = await response.json().catch(gone);
  if (!response.ok) throw new Refusal(body);
  return body;
}

/**
 * @template {keyof Calls} Name
 * @param {Name} name
 * @param {Partial<Calls[Name][0]>} [request]
 * @returns {Promise<Calls[Name][1]>}
 */
export function call(name, request = {}) {
  return ask(`assay.v1.${name}`, { method: "POST", body: JSON.stringify(request), headers: { "Content-Type": "application/json" } });
}

/** Returns what makes a request safe to send twice. */
export const requestId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/**
 * Runs refresh now, and then every so often until the signal aborts or it returns false. While the other end is
 * away, what it last showed stays, under a banner. Any other error ends it.
 * @param {AbortSignal} signal
 * @param {number} millis
 * @param {() => Promise<unknown>} refresh
 */
export async function keepFresh(signal, millis, refresh) {
  for (let first = true; !signal.aborted; first = false) {
    try {
      const more = first || !document.hidden ? await refresh() : true;
      part("#trouble").textContent = "";
      if (more === false) return;
    } catch (error) {
      if (!(error instanceof Refusal) || !["unavailable", "resource_exhausted", "deadline_exceeded"].includes(error.code)) throw error;
      part("#trouble").textContent = `Not up to date, and trying again: ${error.message}.`;
    }
    await new Promise((resolve) => setTimeout(resolve, millis));
  }
}
