/** @import { GetClusterResponse, Job } from "../api" */
/** @import { Page } from "./widgets.js" */
import { call, poll } from "../kit/api.js";
import { h, show } from "../kit/dom.js";
import { ago, count, currency, figure, percent, plural } from "../kit/format.js";
import { badge, card, footnote, meter, money, notice, table, tiles } from "../kit/parts.js";
import { addWorkerCard, connected, ended, peerLink, stateBadge, titleOf } from "./widgets.js";

/** @param {string} title */
const heading = (title) =>
  h("div", "row", h("h1", "", title), h("a", { class: "button primary end", href: "#/new" }, "New job"));

/**
 * Formats a score as its accuracy, or for real labels, which have no accuracy, as its loss.
 * @param {number | null} loss
 * @param {number | null} accuracy
 */
const scoreText = (loss, accuracy) => (accuracy !== null ? percent(accuracy) : loss !== null && `loss ${figure(loss)}`);

/** @param {Job[]} jobs */
function jobsTable(jobs) {
  return table(
    jobs,
    "There are no jobs yet. A first one takes a few seconds, on the built-in digits.",
    ["Job", (j) => h("a", { href: `#/jobs/${j.id}` }, titleOf(j))],
    ["State", stateBadge],
    [
      "Progress",
      (j) => [h("span", "small soft", `${count(j.round)} of ${count(j.rounds)}`), meter(j.round / j.rounds)],
    ],
    ["Test", (j) => scoreText(j.test_loss, j.test_accuracy), "number optional"],
    [
      "Baseline",
      (j) => j.test_loss !== null && scoreText(j.baseline?.test_loss ?? null, j.baseline?.test_accuracy ?? null),
      "number optional",
    ],
    [`Spent, ${currency(jobs[0]?.play_money)}`, (j) => money(j.spent), "number optional"],
    ["Submitted", (j) => ago(j.submit_time), "number optional"],
  );
}

/** @param {GetClusterResponse} cluster */
function coordinators({ coordinators, leader }) {
  return card(
    "Coordinators",
    table(
      coordinators,
      "",
      ["Name", (c) => c.id],
      ["Address", (c) => h("code", "", c.addr)],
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
    const [cluster, { jobs }] = await Promise.all([
      call("ClusterService/GetCluster"),
      call("JobService/ListJobs", { page_size: 100 }),
    ]);
    const [workers, open] = [connected(cluster.peers, "worker"), jobs.filter((j) => !ended(j))];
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
        jobsTable([...open, ...jobs.filter(ended)].slice(0, 8)),
        jobs.length > 8 && footnote(h("a", { href: "#/jobs" }, "All jobs")),
      ),
      h("div", "pair", coordinators(cluster), convictions(cluster)),
    );
  });
}

/**
 * Lists the jobs, 50 at a time.
 * @param {Page} page
 */
export function jobsPage({ root, signal }) {
  const tokens = [""]; // This stack holds the page token of each page up to the page that is shown.
  const refresh = async () => {
    const { jobs, next_page_token } = await call("JobService/ListJobs", { page_size: 50, page_token: tokens.at(-1) });
    const newer = () => {
      tokens.pop();
      return refresh();
    };
    const older = () => {
      if (tokens.at(-1) === next_page_token) return undefined; // The button was clicked twice before the refresh.
      tokens.push(next_page_token);
      return refresh();
    };
    show(
      root,
      heading("Jobs"),
      h("section", "card", jobsTable(jobs)),
      h(
        "div",
        "row",
        tokens.length > 1 && h("button", { onclick: newer }, "Newer"),
        next_page_token && h("button", { onclick: older }, "Older"),
      ),
    );
  };
  return poll(signal, 2000, refresh);
}
