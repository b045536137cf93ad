/** @import { GetClusterResponse } from "../api" */
/** @import { Page } from "./widgets.js" */
import { call, poll } from "../kit/api.js";
import { h, show } from "../kit/dom.js";
import { ago, count, plural } from "../kit/format.js";
import { badge, card, footnote, notice, table, tiles } from "../kit/parts.js";
import { heading, jobsTable } from "./jobs.js";
import { addWorkerCard, connected, peerLink } from "./widgets.js";

const shownJobs = 8;

/** @param {GetClusterResponse} cluster */
function coordinators({ coordinators, leader }) {
  return card(
    "Coordinators",
    table(
      coordinators,
      "",
      [
        "Name and address",
        (c) => [
          /^https?:/.test(c.dashboard) ? h("a", { href: c.dashboard }, c.id) : c.id,
          h("div", "soft", h("code", "", c.addr)),
        ],
        "about",
      ],
      [
        "State",
        (c) =>
          c.addr === leader ? badge("leader", "good") : c.reachable ? badge("follower") : badge("unreachable", "bad"),
        "number",
      ],
    ),
  );
}

/** @param {GetClusterResponse} cluster */
function convictions({ peers }) {
  const latest = peers
    .filter((p) => p.convict_time)
    .sort((a, b) => Date.parse(b.convict_time ?? "") - Date.parse(a.convict_time ?? ""));
  return card(
    "Recent convictions",
    table(
      latest.slice(0, 5),
      "Nobody has been convicted.",
      ["Who", (p) => peerLink(p.id, p.name)],
      ["State", (p) => (p.convicted ? badge("banned", "bad") : badge("pardoned"))],
      ["When", (p) => ago(p.convict_time), "number"],
    ),
  );
}

/**
 * Shows the state of the whole cluster, with the latest jobs and convictions.
 * @param {Page} page
 */
export function overviewPage({ root, signal, session }) {
  return poll(signal, 2000, async () => {
    const [cluster, { jobs: open }, latest] = await Promise.all([
      call("ClusterService/GetCluster"),
      call("JobService/ListJobs", { states: ["JOB_STATE_WAITING", "JOB_STATE_RUNNING", "JOB_STATE_PAUSED"] }),
      call("JobService/ListJobs", { page_size: shownJobs }),
    ]);
    const workers = connected(cluster.peers, "worker");
    const jobs = [...open, ...latest.jobs.filter((j) => !open.some(({ id }) => id === j.id))];
    const running = open.filter((j) => j.state === "JOB_STATE_RUNNING");
    const others = [
      plural(workers.flatMap((w) => w.gpus).length, "GPU"),
      plural(connected(cluster.peers, "verifier").length, "verifier"),
    ];
    show(
      root,
      heading("Overview"),
      notice(cluster.treasury?.hold_up ?? ""),
      tiles(
        [
          "Coordinators",
          `${cluster.coordinators.filter((c) => c.reachable).length} of ${cluster.coordinators.length}`,
          "are up",
        ],
        ["Workers", count(workers.length), others.join(", ")],
        [
          session.admin ? "Running jobs" : "Your running jobs",
          running.length,
          `${open.length - running.length} waiting`,
        ],
        ["Throughput", count(running.reduce((sum, j) => sum + j.samples_per_second, 0)), "samples a second"],
      ),
      workers.length === 0 && addWorkerCard(session, cluster.leader),
      card(
        "Jobs",
        jobsTable(jobs.slice(0, shownJobs)),
        latest.next_page_token && footnote(h("a", { href: "#/jobs" }, "All jobs")),
      ),
      h("div", "pair", coordinators(cluster), convictions(cluster)),
    );
  });
}
