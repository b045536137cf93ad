/** @import { Job, Peer } from "../api" */
import { h } from "../kit/dom.js";
import { word } from "../kit/format.js";
import { aside, badge, card, copyable, table } from "../kit/parts.js";

/** @typedef {{secured: boolean, account: string, admin: boolean, join: string}} Session */
/** @typedef {{root: HTMLElement, signal: AbortSignal, session: Session, id: string}} Page what one is given; the signal aborts when it is left */
/** @typedef {{image: string, text: string, cells: string[], label: string}} Sample */
/** @typedef {{kind: "images" | "text" | "table" | "arrays", shape: number[], targets: number, classes: string[], columns: string[], samples: Sample[]}} Preview */

/** @param {Job} job */
export const ended = (job) => job.end_time !== undefined;

/** @param {Job} job */
export const titleOf = (job) => job.spec?.name || `Job ${job.id.slice(0, 8)}`;

/** @param {Job} job */
export function stateBadge(job) {
  const tones = { running: "live", succeeded: "good", failed: "bad", paused: "warn", waiting: "warn" };
  return badge(word(job.state), Reflect.get(tones, word(job.state)));
}

/**
 * Anyone may take any name, so the id goes with it.
 * @param {string} id
 * @param {string | undefined} name
 */
export const peerLink = (id, name) => h("a", { href: `#/workers/${id}` }, name && `${name} `, h("code", name ? "soft" : "", id.slice(0, 8)));

/**
 * @param {Peer[]} peers
 * @param {string} role
 */
export const connected = (peers, role) => peers.filter((p) => p.connected && word(p.role) === role);

/**
 * @param {Session} session
 * @param {string} leader
 */
export function firstWorker(session, leader) {
  return card(
    "Add a worker",
    h("p", "", "No worker is connected, so no job can run. Start one on any machine that has the assay program:"),
    copyable(session.join ? `assay worker --join ${session.join}` : `assay worker --coordinator ${leader}`),
    aside(session.join ? "Add --payout ADDRESS to be paid, and --cuda to use its GPUs." : "This cluster is on loopback, so that must be this machine."),
  );
}

/**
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
      list.map((s) => h("figure", "", h("img", { src: s.image, alt: `An image of ${s.label}` }), h("figcaption", "", caption(s)))),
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
  const columns = (list[0]?.cells ?? []).slice(0, 12).map((_, i) => [preview.columns[i] ?? `Input ${i + 1}`, (s) => s.cells[i]]);
  return table(list.slice(0, 8), "There are none.", ["Label", caption], ...columns);
}
