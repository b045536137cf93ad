/** @import { GetJobHistoryResponse, Incident, Job } from "../api" */
/** @import { Page } from "./widgets.js" */
import { actionButton } from "../kit/actions.js";
import { call, poll, requestId } from "../kit/api.js";
import { curves } from "../kit/charts.js";
import { h, show } from "../kit/dom.js";
import { chance, count, currency, duration, figure, percent, plural, roundedXMR } from "../kit/format.js";
import { card, facts, footnote, meter, money, notice, tiles } from "../kit/parts.js";
import { columns, grid } from "./grid.js";
import { classesCard, filesCard, settingsCard } from "./job-facts.js";
import { extensionCard, pauseText, topUpCard } from "./job-money.js";
import { ended, peerLink, stateBadge, subjectOf, titleOf } from "./widgets.js";

/**
 * Returns the tile that shows how long a job took, or how much time it has left.
 * @param {Job} job
 * @returns {[string, string, string]}
 */
function timeTile(job) {
  const pace = job.spec?.model?.pretrained
    ? `${count(job.tokens_per_second)} tokens a second`
    : `${count(job.samples_per_second)} samples a second`;
  if (ended(job)) {
    const millis = Date.parse(job.end_time ?? "") - Date.parse(job.submit_time ?? "");
    return ["Took", duration(millis / 1000), pace];
  }
  if (job.seconds_left === undefined) {
    return ["Time left", "Unknown", "until it runs"];
  }
  return ["Time left", duration(job.seconds_left), pace];
}

/**
 * Returns the tile with a job's test score, or until there is a test score, its latest validation score. The baseline's
 * score is shown beside it.
 * @param {Job} job
 * @returns {[string, string, string] | false}
 */
function scoreTile(job) {
  const split = job.test_loss === null ? "validation" : "test";
  const [loss, accuracy] = [job[`${split}_loss`], job[`${split}_accuracy`]];
  const [guessedLoss, guessedAccuracy] = [job.baseline?.[`${split}_loss`], job.baseline?.[`${split}_accuracy`]];
  const title = split === "test" ? "Test" : "Validation";
  if (loss === null) return false;
  const guess = job.baseline?.guess;
  if (accuracy === null) {
    const baseline = guessedLoss === undefined ? "" : `baseline ${figure(guessedLoss)}, ${guess}`;
    return [`${title} loss`, figure(loss), baseline];
  }
  const beside = guessedAccuracy === undefined ? "" : `; baseline ${percent(guessedAccuracy)}, ${guess}`;
  return [`${title} accuracy`, percent(accuracy), `loss ${figure(loss)}${beside}`];
}

/** @param {Job} job */
function figures(job) {
  return tiles(
    [
      "Round",
      `${count(job.round)} of ${count(job.rounds)}`,
      job.kept_round > 0 ? `the model of round ${count(job.kept_round)} is kept` : `${count(job.sealed_round)} sealed`,
    ],
    timeTile(job),
    [
      "Training loss",
      job.train_loss !== null && job.round > 0 ? figure(job.train_loss) : ended(job) ? "None" : "None yet",
    ],
    scoreTile(job),
    ["Spent", money(job.spent), `of ${roundedXMR(job.budget, true)} ${currency(job.play_money)}`],
  );
}

/**
 * Draws a job's loss curves, and its accuracy curve if it has one.
 * @param {Job} job
 * @param {GetJobHistoryResponse} history
 */
function charts(job, { losses, validations, incidents }) {
  if (losses.length === 0) return card("Loss", h("p", "soft", "The curves begin with the first round."));
  /** @type {[number, number][]} */
  const rewinds = incidents.flatMap((i) => (i.back_to === undefined ? [] : [[i.round, i.back_to]]));
  const { rounds } = job;
  /** @type {[number, number][]} */
  const accuracies = validations.flatMap((v) => (v.accuracy === null ? [] : [[v.round, v.accuracy]]));
  return h(
    "div",
    "pair",
    card(
      "Loss",
      curves({
        title: "Loss",
        rounds,
        rewinds,
        format: figure,
        floor: 0,
        series: [
          { name: "Training", tone: "first", points: losses.map((p) => [p.round, p.loss]) },
          { name: "Validation", tone: "second", dots: true, points: validations.map((v) => [v.round, v.loss]) },
        ],
      }),
      validations.length === 0 &&
        footnote(
          job.spec?.validate_every
            ? `It is validated every ${plural(job.spec.validate_every, "round")}.`
            : "A validation curve needs validation rows in the dataset.",
        ),
    ),
    accuracies.length > 1 &&
      card(
        "Accuracy",
        curves({
          title: "Accuracy",
          rounds,
          rewinds,
          format: (y) => `${figure(100 * y)}%`,
          series: [{ name: "Validation", tone: "second", dots: true, points: accuracies }],
        }),
      ),
  );
}

/**
 * Returns the list item for an incident. Its button calls showRound with the round of the task.
 * @param {Incident} i
 * @param {Record<string, string>} names
 * @param {(round: number) => void} showRound
 */
function incident(i, names, showRound) {
  const place =
    i.task?.split === "SPLIT_TRAIN"
      ? `slot ${i.task.index} of round ${count(i.task.round)}`
      : i.task
        ? "an evaluation"
        : "another job";
  const verdict = i.dismissed
    ? ` was shut out of this job, but not convicted. Its result for ${place} differed from a referee's, ` +
      "which no second machine could confirm."
    : ` was convicted for ${place}.`;
  const what = i.peer_id
    ? [peerLink(i.peer_id, names[i.peer_id]), verdict]
    : `The job diverged in round ${count(i.round)}, and was run again with every task audited.`;
  return h(
    "li",
    "",
    what,
    i.back_to !== undefined && ` The job went back to round ${count(i.back_to)}.`,
    " ",
    i.task?.split === "SPLIT_TRAIN" &&
      h("button", { class: "link", onclick: () => showRound(i.task?.round ?? 0) }, "Show in the grid"),
  );
}

const cancelQuestion =
  "End this job? Its finished rounds are kept and paid for, and the rest of its budget comes back.";
const removeQuestion = "Remove this job? Its model and its transcript are deleted for good.";

/**
 * Returns the links and buttons that act on a job.
 * @param {Job} job
 * @param {() => Promise<unknown>} refresh
 * @param {(() => void) | false} extend shows the form that extends the job, or is false if the visitor may not
 */
function actions({ id, spec, sealed_round, end_time }, refresh, extend) {
  const isTuned = Boolean(spec?.model?.pretrained);
  const trial = { class: "button primary", href: `#/jobs/${id}/${isTuned ? "chat" : "test"}` };
  const cancel = () => call("JobService/CancelJob", { id }).then(refresh);
  const remove = () =>
    call("JobService/RemoveJob", { id, request_id: requestId() }).then(() => location.replace("#/jobs"));
  return h(
    "div",
    "row end",
    sealed_round > 0 && h("a", trial, isTuned ? "Try the model" : "Test the model"),
    h("a", { class: "button", href: `#/new?from=${id}` }, "Run again"),
    extend && h("button", { onclick: extend }, "Extend"),
    // These two differ in their elements, so that a second press of Cancel cannot land on Remove.
    end_time
      ? h("span", "", actionButton("Remove", remove, { class: "danger", question: removeQuestion }))
      : actionButton("Cancel", cancel, { class: "danger", question: cancelQuestion }),
  );
}

/**
 * Returns a job's progress and notices.
 * @param {Job} job
 */
function summary(job) {
  const suspect =
    `${plural(Number(job.suspect_tasks), "task")} in this model rest on the word of a convicted peer. ` +
    "A replay shows whether they are right.";
  return [
    meter(job.round / job.rounds),
    figures(job),
    notice(job.pause_time ? pauseText(job) : job.reason, job.state === "JOB_STATE_FAILED" ? "bad" : ""),
    job.warnings.map((w) => notice(w)),
    job.suspect_tasks !== "0" && notice(suspect, "bad"),
  ];
}

/**
 * Returns the card with a job's counts of audits and rewinds, and its latest incidents.
 * @param {Job} job
 * @param {GetJobHistoryResponse} history
 * @param {(round: number) => void} showRound
 */
function auditsCard(job, { incidents, names }, showRound) {
  const latest = incidents.slice(-10).map((i) => incident(i, names, showRound));
  const coverage = job.coverage?.tasks === "0" ? undefined : job.coverage;
  const [recomputed, tasks] = [Number(coverage?.recomputed), Number(coverage?.tasks)];
  const escapes = coverage?.escape_chances.map((e) =>
    h("div", "", `${chance(e.chance)} for ${plural(e.wrong_updates, "wrong update")}`),
  );
  return card(
    "Audits",
    facts(
      [
        "Recomputed",
        coverage && `${percent(recomputed / tasks)}: ${count(recomputed)} of the ${count(tasks)} tasks in the model`,
      ],
      ["Chance of escape", escapes],
      ["Audits", `${count(job.audits)}, for ${plural(Number(job.tasks), "accepted result")}, redone ones included`],
      ["Rewinds", String(job.rewinds)],
      ["Withstands", `${plural(job.tolerated_workers, "dishonest worker")}, by its rule or its guard`],
    ),
    coverage && footnote("The chances of escape are upper bounds, and assume that the verifiers are honest."),
    latest.length === 0 ? footnote("Nobody has been convicted.") : h("ul", "plain", latest),
  );
}

/**
 * Shows one job, and refreshes the page every second until the job has ended.
 * @param {Page} page
 */
export function jobPage({ root, signal, session, id }) {
  const [top, spending, rest] = [h("div", "stack"), h("div", "stack"), h("div", "stack")];
  root.append(top, spending, rest);
  /** @type {number | undefined} The grid ends before this round, or follows the latest round if it is undefined. */
  let before;
  let slots = 7;
  /** @type {string | undefined} the time of the pause for which the form of a top-up is shown */
  let pause;

  const refresh = async () => {
    const { job } = await call("JobService/GetJob", { id });
    if (!job) return false;
    slots = job.spec?.slots ?? slots;
    const size = columns(root.clientWidth - 40, slots);
    const [history, list] = await Promise.all([
      call("JobService/GetJobHistory", { id }),
      call("JobService/ListRounds", { id, before, page_size: size }),
    ]);
    const end = (list.rounds.at(-1)?.round ?? 0) + 1;
    const scrollGrid = (/** @type {number} */ to) => {
      before = to >= job.round ? undefined : Math.max(to, size);
      return refresh();
    };
    const showRound = (/** @type {number} */ round) => scrollGrid(round + Math.ceil(size / 2));
    const isOwn = job.owner === session.account;
    const canExtend = isOwn && ended(job) && job.state !== "JOB_STATE_FAILED" && job.sealed_round > 0;
    const extend = () => {
      if (!spending.firstChild) spending.append(extensionCard(job));
      spending.querySelector("input")?.focus();
    };
    if (!signal.aborted) document.title = `${titleOf(job)} · Assay`;
    const title = h(
      "div",
      "",
      h("div", "row", h("h1", "", titleOf(job)), stateBadge(job)),
      h("p", "soft", subjectOf(job)),
    );
    show(top, h("div", "row", title, actions(job, refresh, canExtend && extend)), summary(job));
    if (job.pause_time !== pause) {
      pause = job.pause_time;
      spending.replaceChildren(...(pause && isOwn ? [topUpCard(job, refresh)] : []));
    }
    show(
      rest,
      charts(job, history),
      h("div", "pair", settingsCard(job), classesCard(job)),
      h(
        "section",
        "card",
        h(
          "div",
          "row",
          h("h2", "", "Slots by round"),
          h(
            "div",
            "row end",
            h("button", { disabled: end <= size, onclick: () => scrollGrid(end - size) }, "Earlier"),
            h("button", { disabled: before === undefined, onclick: () => scrollGrid(end + size) }, "Later"),
            h("button", { disabled: before === undefined, onclick: () => scrollGrid(job.rounds) }, "Latest"),
          ),
        ),
        grid(job, list, history),
      ),
      h("div", "pair", auditsCard(job, history, showRound), filesCard(job)),
    );
    return !ended(job);
  };
  return poll(signal, 1000, refresh);
}
