/** @import { Job, JobSpec, Model, Peer } from "../api" */
import { h } from "../kit/dom.js";
import { enumWord } from "../kit/format.js";
import { badge, card, copyable, footnote } from "../kit/parts.js";

/** @typedef {{secured: boolean, account: string, admin: boolean, join: string, id: string}} Session */
/** @typedef {{image: string, text: string, cells: string[], label: string}} Sample */

/**
 * A Page is what the function that shows a page is given.
 * @typedef {object} Page
 * @property {HTMLElement} root the element to fill
 * @property {AbortSignal} signal aborts when the visitor leaves the page
 * @property {Session} session
 * @property {string} id the id, name or hash in the URL, or ""
 * @property {URLSearchParams} query the query in the URL's fragment
 * @property {() => void} reopen shows the page afresh
 */

/**
 * A Preview describes a dataset's layout and its first rows, as GET /api/previews/HASH returns it.
 * @typedef {object} Preview
 * @property {"images" | "text" | "tokens" | "table" | "arrays"} kind
 * @property {number[]} shape
 * @property {number} targets
 * @property {string[]} classes
 * @property {string[]} columns
 * @property {string[][]} categories each column's categories, of which a column of numbers has none
 * @property {Sample[]} samples
 * @property {{spans: {text: string, trained: boolean}[], label: string}[]} examples the first examples of tokens
 * @property {{examples: number, tokens: number, trained: number}} tokens the counts of the training rows' tokens
 */

/** @param {Job} job */
export const ended = (job) => job.end_time !== undefined;

/** @param {Job} job */
export const titleOf = (job) => job.spec?.name || `Job ${job.id.slice(0, 8)}`;

/** @type {Record<string, string>} the title of each built-in model, by its kind */
export const builtInModels = {
  mlp: "Dense network (MLP)",
  cnn: "Convolutional network",
  resnet: "ResNet",
  gpt: "Transformer for text (GPT)",
  linear: "Linear",
};

/** @param {Model} m */
export const modelTitle = (m) => m.name || `Model ${m.hash.slice(0, 12)}`;

/**
 * Returns the value by which the form for a new job chooses a stored model.
 * @param {Model} m
 */
export const modelChoice = (m) => `${m.pretrained ? "pretrained" : "onnx"}:${m.hash}`;

/**
 * Says which model a job starts from.
 * @param {JobSpec | undefined} spec
 */
export function modelOf(spec) {
  const { pretrained, onnx } = spec?.model ?? {};
  if (pretrained) return pretrained.name || `Pretrained model ${pretrained.hash?.slice(0, 12)}`;
  if (onnx) return `ONNX model ${onnx.hash?.slice(0, 12)}`;
  return Object.entries(builtInModels).find(([kind]) => kind in (spec?.model ?? {}))?.[1] ?? "";
}

/**
 * Says what a job trains, and on which data.
 * @param {Job} job
 */
export const subjectOf = ({ spec }) =>
  `${modelOf(spec)} on ${spec?.dataset?.name || `data ${spec?.dataset?.hash?.slice(0, 12)}`}`;

/**
 * Returns a setting's value, or of a hash only the start.
 * @param {string | undefined} text
 */
export const settingText = (text) => text?.replace(/^([0-9a-f]{12})[0-9a-f]{52}$/, "$1");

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
