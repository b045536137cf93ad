/** @import { Evidence, Peer } from "../api" */
/** @import { Page } from "./widgets.js" */
import { ApiError, call, poll } from "../kit/api.js";
import { h, show } from "../kit/dom.js";
import { capitalize, count, currency, enumWord, hex, percent, plural, total, when } from "../kit/format.js";
import { card, copyable, facts, footnote, money, table, tiles } from "../kit/parts.js";
import { earningsCards, gpuCards, gpuLines, moneyCard, probationTile, stateBadges, unpaidNote } from "../kit/peers.js";
import { matches, reasons, title } from "../kit/standing.js";
import { addWorkerCard, connected, peerLink } from "./widgets.js";

const maxRows = 100;

/**
 * Lists the peers, with convicted peers first and then connected peers. The visitor can filter the list.
 * @param {Page} page
 */
export function workersPage({ root, signal, session }) {
  const [top, list] = [h("div", "stack"), h("div", "stack")];
  let redraw = () => {};
  const filter = h("input", {
    type: "search",
    placeholder: "Filter by name, id, hardware or status",
    "aria-label": "Filter",
    oninput: () => redraw(),
  });
  root.append(h("h1", "", "Workers"), top, h("section", "card", filter, list));
  return poll(signal, 2000, async () => {
    const { peers, treasury, leader } = await call("ClusterService/GetCluster");
    const [workers, unit] = [connected(peers, "worker"), currency(treasury?.play_money)];
    const referees = connected(peers, "verifier").filter((p) => p.referee);
    const collator = new Intl.Collator("en", { numeric: true });
    peers.sort(
      (a, b) =>
        Number(b.convicted) - Number(a.convicted) ||
        Number(b.connected) - Number(a.connected) ||
        collator.compare(a.name || a.id, b.name || b.id),
    );
    show(
      top,
      tiles(
        ["Workers", count(workers.length), plural(workers.flatMap((w) => w.gpus).length, "GPU")],
        ["Verifiers", connected(peers, "verifier").length, `${plural(referees.length, "referee")} among them`],
        ["Relays", connected(peers, "relay").length],
        ["Convicted", peers.filter((p) => p.convicted).length],
      ),
      workers.length === 0 && addWorkerCard(session, leader),
    );
    redraw = () => {
      const found = peers.filter((p) => matches(p, filter.value));
      show(
        list,
        table(
          found.slice(0, maxRows),
          "There are none.",
          ["Name", (p) => [peerLink(p.id, p.name), h("div", "small soft", title(p))], "about"],
          ["Status", (p) => [stateBadges(p), h("div", "small soft", p.ban_reason || (p.connected && p.status))]],
          ["Hardware", (p) => gpuLines(p) || p.hardware, "optional"],
          ["Reputation", (p) => percent(p.reputation), "number optional"],
          ["Tasks", (p) => count(total(p.tasks, p.verified).toString()), "number optional"],
          ["Audits passed", (p) => count(p.audits_passed), "number optional"],
          session.admin && [unit, (p) => money(total(p.earned, p.pending)), "number"],
        ),
        found.length > maxRows &&
          footnote(`These are the first ${maxRows} of ${count(found.length)}. The filter finds any other.`),
      );
    };
    redraw();
  });
}

/**
 * Returns the card that shows the evidence on which a peer was convicted.
 * @param {Peer} p
 * @param {Evidence | string} e the evidence, or the reason why the visitor may not see it
 */
function evidenceCard(p, e) {
  if (typeof e === "string") return card("Evidence", footnote(`${capitalize(e)}.`));
  const { job_id = "", split = "", round = 0, index = 0 } = e.task ?? {};
  const [signed, truth] = [hex(e.wrong?.update_hash ?? ""), hex(e.true_hash)];
  return card(
    "Evidence",
    facts(
      ["Convicted", when(p.convict_time)],
      [
        "For",
        [
          split === "SPLIT_TRAIN"
            ? `slot ${index} of round ${count(round)} in job `
            : `piece ${index} of the ${enumWord(split)} rows in job `,
          h("a", { href: `#/jobs/${job_id}` }, job_id),
        ],
      ],
      ["It signed", [h("code", "bad", signed), signed === truth && ", with a wrong tag for a relay's sum"]],
      ["The true hash", h("code", "", truth)],
      [
        "Agreed by",
        e.witnesses.length > 0
          ? `the leader and ${plural(e.witnesses.length, "other peer")}`
          : "the leader, on two sets of kernels",
      ],
    ),
    footnote("Anyone can check this offline:"),
    copyable(`assay evidence export ${p.id} --out evidence && assay evidence check evidence`),
  );
}

/**
 * Shows one peer's record and hardware, and to an admin also its earnings.
 * @param {Page} page
 */
export function workerPage({ root, signal, session, id }) {
  /** @type {Evidence | string | undefined} */
  let evidence;
  return poll(signal, 2000, async () => {
    const [{ peers, treasury }, pay] = await Promise.all([
      call("ClusterService/GetCluster"),
      session.admin ? call("ClusterService/GetPeerEarnings", { peer_id: id }) : undefined,
    ]);
    const [p, unit] = [peers.find((p) => p.id === id), currency(treasury?.play_money)];
    if (!p) throw new ApiError({ code: "not_found", message: "the cluster knows no such worker" });
    if (p.convictions > 0) {
      evidence ??= await call("ClusterService/GetEvidence", { peer_id: id }).then(
        (reply) => reply.evidence,
        (error) => (error.code === "permission_denied" ? error.message : Promise.reject(error)),
      );
    }
    show(
      root,
      h("div", "row", h("h1", "", p.name || `${capitalize(title(p))} ${id.slice(0, 8)}`), stateBadges(p)),
      reasons(p).map((reason) => h("p", p.banned ? "notice bad" : "soft", `${capitalize(reason)}.`)),
      tiles(
        ["Reputation", percent(p.reputation), `reliability ${percent(p.reliability)}`],
        ["Tasks", count(p.tasks), `${count(p.verified)} verified for others`],
        ["Audits passed", count(p.audits_passed), plural(p.convictions, "conviction")],
        !p.banned && probationTile(p.probation_tasks),
      ),
      evidence && evidenceCard(p, evidence),
      gpuCards(p.gpus),
      pay?.balances && moneyCard("Its money", [pay.balances], treasury, unpaidNote(pay.why_unpaid)),
      pay && earningsCards(pay.earnings, unit),
      card(
        "Details",
        facts(
          ["Id", h("code", "", id)],
          ["Role", title(p)],
          ["Hardware", p.hardware],
          ["Relay", p.relay && peerLink(p.relay, "")],
          ["Subnet", p.subnet],
          ["Payout address", p.payout_address && h("code", "", p.payout_address)],
        ),
        !session.admin && footnote("Its money is shown to an admin, and to its owner under Machines."),
      ),
    );
  });
}
