// This module calls the JSON API of the process that serves the page.

/** @import { Calls } from "../api" */
import { pageElement } from "./dom.js";

/** @typedef {{field: string, description: string}} FieldViolation the path of a refused field, and what is wrong */

/** An ApiError is an error with a gRPC code. It comes from the API, or from the page's own check of a request. */
export class ApiError extends Error {
  /** @param {{code: string, message: string, field_violation?: FieldViolation}} body */
  constructor({ code, message, field_violation }) {
    super(message);
    this.code = code;
    this.violation = field_violation;
  }
}

/**
 * Returns the error for a field whose value is refused, in the same form as the API's errors.
 * @param {string} field
 * @param {string} description
 */
export function fieldError(field, description) {
  const message = `${field}: ${description}`;
  return new ApiError({ code: "invalid_argument", message, field_violation: { field, description } });
}

/**
 * Reports whether the description of a field's problem lacks its subject, as "must be positive" does.
 * @param {string} description
 */
export const lacksSubject = (description) => /^(is|must|needs|makes|has|comes|takes) /.test(description);

/**
 * Returns an error's message. A refused field becomes the subject of its problem, as in "budget is too small".
 * @param {unknown} error
 */
export function messageOf(error) {
  const { field, description = "" } = violationOf(error) ?? {};
  const message = error instanceof Error ? error.message : String(error);
  return lacksSubject(description) ? message.replace(`${field}: `, () => `${field} `) : message;
}

/**
 * Reports whether an error may pass by itself. A request that failed in this way may still have been carried out.
 * @param {unknown} error
 */
export const isTransient = (error) =>
  error instanceof ApiError && ["unavailable", "deadline_exceeded", "cancelled"].includes(error.code);

/**
 * Returns the field that an error is about and what is wrong with it, or undefined if the error is about no field.
 * @param {unknown} error
 */
export const violationOf = (error) => (error instanceof ApiError ? error.violation : undefined);

/**
 * Returns the message for a failed upload. An error about the uploaded file is given without the name of its field.
 * @param {unknown} error
 */
export function uploadMessageOf(error) {
  const violation = violationOf(error);
  return violation && ["file", "hash"].includes(violation.field) ? violation.description : messageOf(error);
}

let shownSession = "";

/**
 * Ties all further requests to the session that the page shows. If another tab signs in anew, they are then refused.
 * @param {string} id
 */
export function pinSession(id) {
  shownSession = id;
}

/**
 * Is like fetch, for a path under /api/. If the page's session has ended, the window gets the event signedout.
 * @param {string} path
 * @param {RequestInit} [init]
 */
export async function fetchAPI(path, init) {
  const [headers, needsSession] = [new Headers(init?.headers), path !== "session"];
  if (needsSession) headers.set("Assay-Session", shownSession);
  const response = await fetch(`/api/${path}`, { ...init, headers });
  if (needsSession && response.status === 401) dispatchEvent(new Event("signedout"));
  return response;
}

/**
 * Sends a request to a path under /api/, and returns the JSON reply. It throws an ApiError if the request fails. If
 * there is no answer, the window also gets the event unreachable.
 * @template T
 * @param {string} path
 * @param {RequestInit} [init]
 * @returns {Promise<T>}
 */
export async function fetchJSON(path, init) {
  const unreachable = () => {
    dispatchEvent(new Event("unreachable"));
    throw new ApiError({ code: "unavailable", message: "there is no answer from this address" });
  };
  const response = await fetchAPI(path, init).catch(unreachable);
  const body = await response.json().catch(unreachable);
  if (!response.ok) throw new ApiError(body);
  return body;
}

/**
 * Calls a gRPC method, named as in "JobService/GetJob", and returns its reply.
 * @template {keyof Calls} Name
 * @param {Name} name
 * @param {Partial<Calls[Name][0]>} [request]
 * @returns {Promise<Calls[Name][1]>}
 */
export function call(name, request = {}) {
  return fetchJSON(`assay.v1.${name}`, {
    method: "POST",
    body: JSON.stringify(request),
    headers: { "Content-Type": "application/json" },
  });
}

/** Returns a new random request id. The cluster acts only once on requests with the same id, so a retry is safe. */
export const requestId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/**
 * Calls refresh now and then every millis milliseconds, until the signal aborts or refresh returns false. While the
 * server is unavailable, the page keeps its last content under a banner. Any other error ends the polling.
 * @param {AbortSignal} signal
 * @param {number} millis
 * @param {() => Promise<unknown>} refresh
 */
export async function poll(signal, millis, refresh) {
  for (let first = true; !signal.aborted; first = false) {
    try {
      const more = first || !document.hidden ? await refresh() : true;
      pageElement("#trouble").textContent = "";
      if (more === false) return;
    } catch (error) {
      const isRateLimit = error instanceof ApiError && error.code === "resource_exhausted";
      if (!isTransient(error) && !isRateLimit) throw error;
      if (!signal.aborted)
        pageElement("#trouble").textContent = `Not up to date, and trying again: ${messageOf(error)}.`;
    }
    await new Promise((resolve) => setTimeout(resolve, millis));
  }
}
