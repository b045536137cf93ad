// This module says in words how a peer stands with the cluster, and adds up peers' money. It draws nothing.

/** @import { Earning, GetEarningsResponse, Peer } from "../api" */
import { count, enumWord, total, when } from "./format.js";

/**
 * Returns the word by which people know a peer's role. A key that was banned before it ever connected has no role.
 * @param {Peer} p
 */
export const title = (p) => (p.referee ? "referee" : p.role === "ROLE_UNSPECIFIED" ? "worker" : enumWord(p.role));

/** @param {Peer["activity"]} activity */
export const isWorking = (activity) =>
  ["PEER_ACTIVITY_TRAINING", "PEER_ACTIVITY_AUDITING", "PEER_ACTIVITY_RELAYING"].includes(activity);

/**
 * Returns the word for what a connected peer is doing. A leader of an older release reports no activity.
 * @param {Peer["activity"]} activity
 */
export function activityWord(activity) {
  if (activity === "PEER_ACTIVITY_UNSPECIFIED") return "connected";
  if (activity === "PEER_ACTIVITY_LOADING") return "loading";
  return isWorking(activity) ? "working" : "idle";
}

/**
 * Returns the words on a peer's badges. The first is its state, and any others qualify that.
 * @param {Peer} p
 */
export function stateWords(p) {
  if (p.convicted) return ["convicted", "banned"];
  const state = p.banned ? "banned" : p.connected ? activityWord(p.activity) : "away";
  const onProbation = p.probation_tasks > 0 && !p.banned;
  return [state, ...(onProbation ? ["on probation"] : []), ...(p.convictions > 0 ? ["pardoned"] : [])];
}

/**
 * Returns the sentences that say why a peer has its badges, without their full stops.
 * @param {Peer} p
 */
export function reasons(p) {
  const convicted = `convicted on ${when(p.convict_time)}`;
  return [
    p.connected && !p.banned && p.status,
    p.convicted && `${convicted}, for signing a result that an audit proved wrong`,
    (p.ban_reason || (p.banned && !p.convicted)) && `banned by the operator${p.ban_reason && `: ${p.ban_reason}`}`,
    p.convictions > 0 && !p.convicted && `${convicted}, and pardoned since`,
    p.probation_tasks > 0 &&
      !p.banned &&
      `it joined without an invitation, so its next ${count(p.probation_tasks)} tasks are computed twice`,
  ].flatMap((reason) => (reason ? [reason] : []));
}

/**
 * Reports whether a peer has every word of a filter in its id, name, role, hardware, badges or status.
 * @param {Peer} p
 * @param {string} filter
 */
export function matches(p, filter) {
  const status = p.connected ? p.status : "";
  const text = [p.id, p.name, enumWord(p.role), title(p), p.hardware, ...stateWords(p), status, p.ban_reason]
    .join(" ")
    .toLowerCase();
  return filter
    .toLowerCase()
    .split(/\s+/)
    .every((word) => text.includes(word));
}

/**
 * Returns what a day's work on a job has earned: its pay, vested or not, and any compensation.
 * @param {Earning} e
 */
export const payOf = (e) => total(e.pending, e.vested, e.compensation);

/**
 * Adds up the money of some peers. In the result, earned and returned together equal vested, paid and fees together.
 * @param {GetEarningsResponse[]} list
 */
export function sumBalances(list) {
  const sum = (/** @type {(b: GetEarningsResponse) => string} */ amountOf) => total(...list.map(amountOf));
  return {
    pending: sum((b) => b.pending),
    earned: sum((b) => b.earned),
    returned: sum((b) => b.returned),
    vested: sum((b) => b.vested),
    paid: sum((b) => b.paid),
    fees: sum((b) => b.fees),
    stake: sum((b) => b.stake),
    unbonding: sum((b) => b.unbonding),
    forfeited: sum((b) => b.forfeited),
  };
}
