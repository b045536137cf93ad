/** @import { Job, Peer } from "../api" */
import { h } from "../kit/dom.js";
import { enumWord } from "../kit/format.js";
import { badge, card, copyable, footnote, table } from "../kit/parts.js";

/** @typedef {{secured: boolean, account: string, admin: boolean, join: string, id: string}} Session */
/** @typedef {{image: string, text: string, cells: string[], label: string}} Sample */

/**
 * A Page is what the function that shows a page is given.
 * @typedef {object} Page
 * @property {HTMLElement} root the element to fill
 * @property {AbortSignal} signal aborts when the visitor leaves the page
 * @property {Session} session
 * @property {string} id the id of the job or peer in the URL, or ""
 */

/**
 * A Preview describes a dataset's layout and its first rows, as GET /api/previews/HASH returns it.
 * @typedef {object} Preview
 * @property {"images" | "text" | "table" | "arrays"} kind
 * @property {number[]} shape
 * @property {number} targets
 * @property {string[]} classes
 * @property {string[]} columns
 * @property {Sample[]} samples
 */

/** @param {Job} job */
export const ended = (job) => job.end_time !== undefined;

/** @param {Job} job */
export const titleOf = (job) => job.spec?.name || `Job ${job.id.slice(0, 8)}`;

/** @param {Job} job */
export function stateBadge(job) {
  const tones = { running: "live", succeeded: "good", failed: "bad", paused: "warn", waiting: "warn" };
  return badge(enumWord(job.state), Reflect.get(tones, enumWord(job.state)));
}

/**
 * Returns a link to a peer's page. Any peer may take any name, so the link also shows the start of the peer's id.
 * @param {string} id
 * @param {string | undefined} name
 */
export const peerLink = (id, name) =>
  h("a", { href: `#/workers/${id}` }, name && `${name} `, h("code", name ? "soft" : "", id.slice(0, 8)));

/**
 * Returns the connected peers that have a role, such as "worker".
 * @param {Peer[]} peers
 * @param {string} role
 */
export const connected = (peers, role) => peers.filter((p) => p.connected && enumWord(p.role) === role);

/**
 * Returns the card that tells the visitor how to start a worker, for a cluster that has no worker connected.
 * @param {Session} session
 * @param {string} leader
 */
export function addWorkerCard(session, leader) {
  return card(
    "Add a worker",
    h("p", "", "No worker is connected, so no job can run. Start one on any machine that has the assay program:"),
    copyable(session.join ? `assay worker --join ${session.join}` : `assay worker --coordinator ${leader}`),
    footnote(
      session.join
        ? "Add --payout ADDRESS to be paid, and --cuda to use its GPUs."
        : "This cluster is on loopback, so that must be this machine.",
    ),
  );
}

/**
 * Shows rows of a dataset as images, as text or as a table, whichever suits the dataset.
 * @template {Sample} S
 * @param {S[]} list
 * @param {Preview} preview
 * @param {(sample: S) => import("../kit/dom.js").Child} caption
 */
export function samples(list, preview, caption) {
  if (preview.kind === "images") {
    return h(
      "div",
      "samples",
      list.map((s) =>
        h("figure", "", h("img", { src: s.image, alt: `An image of ${s.label}` }), h("figcaption", "", caption(s))),
      ),
    );
  }
  if (preview.kind === "text")
    return h(
      "pre",
      "",
      list
        .slice(0, 4)
        .map((s) => s.text.replaceAll("\n", " "))
        .join("\n"),
    );
  /** @type {[string, (sample: S) => string][]} */
  const columns = (list[0]?.cells ?? [])
    .slice(0, 12)
    .map((_, i) => [preview.columns[i] ?? `Input ${i + 1}`, (s) => s.cells[i]]);
  return table(list.slice(0, 8), "There are none.", ["Label", caption], ...columns);
}
