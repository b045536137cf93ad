/** @import { GetJobHistoryResponse, Incident, Job } from "../api" */
/** @import { Page } from "./widgets.js" */
import { call, messageOf, poll, requestId } from "../kit/api.js";
import { curves } from "../kit/charts.js";
import { h, show } from "../kit/dom.js";
import {
  bytes,
  chance,
  count,
  currency,
  duration,
  figure,
  parseAmount,
  percent,
  plural,
  roundedXMR,
  when,
} from "../kit/format.js";
import { card, facts, field, footnote, form, meter, money, notice, tiles } from "../kit/parts.js";
import { columns, grid } from "./grid.js";
import { ended, peerLink, stateBadge, titleOf } from "./widgets.js";

/**
 * Returns the tile that shows how long a job took, or how much time it has left.
 * @param {Job} job
 * @returns {[string, string, string]}
 */
function timeTile(job) {
  const { slots = 1, batch_size = 1, local } = job.spec ?? {};
  const pace = job.spec?.model?.pretrained
    ? `${count(job.tokens_per_second)} tokens a second`
    : `${count(job.samples_per_second)} samples a second`;
  if (ended(job)) {
    const millis = Date.parse(job.end_time ?? "") - Date.parse(job.submit_time ?? "");
    return ["Took", duration(millis / 1000), pace];
  }
  if (job.state !== "JOB_STATE_RUNNING" || job.samples_per_second === 0) {
    return ["Time left", "Unknown", "until it runs"];
  }
  const samplesLeft = (job.rounds - job.round) * slots * batch_size * (local?.steps ?? 1);
  return ["Time left", duration(samplesLeft / job.samples_per_second), pace];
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
            : "An accuracy curve needs validation rows in the dataset.",
        ),
    ),
    accuracies.length > 0 &&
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

/** @param {Job} job */
function details(job) {
  const pretrained = job.spec?.model?.pretrained;
  const onnxFiles = job.spec?.model?.onnx?.base ? [] : ["model.onnx"];
  const modelFiles = pretrained ? [] : ["model.safetensors", ...onnxFiles];
  const sealedFiles = job.sealed_round > 0 ? [...modelFiles, "transcript.bin"] : [];
  const files = [...sealedFiles, "job.resolved.json"];
  return card(
    "Model and files",
    h(
      "div",
      "row",
      files.map((name) => h("a", { class: "button", href: `/api/jobs/${job.id}/files/${name}`, download: name }, name)),
    ),
    facts(
      ["Model hash", job.model_hash && h("code", "", job.model_hash)],
      ["Starts from", pretrained && (pretrained.name || h("code", "", pretrained.hash))],
      ["Job", h("code", "", job.id)],
      ["Owner", job.owner],
      ["Submitted", when(job.submit_time)],
      [
        "Traffic",
        `${bytes(job.bytes_up)} of updates, ${bytes(job.bytes_down)} of models, ${bytes(job.bytes_data)} of data`,
      ],
    ),
    footnote(
      pretrained ? "To get the tuned model, and check it offline: " : "To check all of it offline: ",
      h("code", "", `assay job download ${job.id} --out DIR --with-data`),
      ", and then ",
      h("code", "", "assay replay DIR"),
      ".",
    ),
  );
}

/**
 * Returns the form that adds money to the budget of the job with the given id.
 * @param {string} id
 */
function topUp(id) {
  let request_id = requestId();
  return card(
    "Add to the budget",
    form(
      async ({ amount }) => {
        await call("JobService/TopUpJob", { id, amount: parseAmount(amount), request_id });
        request_id = requestId();
        return `${amount} was added.`;
      },
      h("div", "fields", field("amount", "Amount, in XMR", { inputmode: "decimal" })),
      h("div", "row", h("button", "primary", "Top up")),
    ),
  );
}

/**
 * Returns a job's title, buttons, progress and notices.
 * @param {Job} job
 * @param {string} cancelError the message of a failed attempt to cancel the job, or ""
 * @param {() => unknown} cancel
 */
function summary(job, cancelError, cancel) {
  const testLink = h("a", { class: "button primary", href: `#/jobs/${job.id}/test` }, "Test the model");
  const cancelButton = h("button", { class: "danger", onclick: cancel }, "Cancel");
  const testable = job.sealed_round > 0 && !job.spec?.model?.pretrained && !job.spec?.model?.onnx?.base;
  const actions = h("div", "row end", testable && testLink, !ended(job) && cancelButton);
  const suspect =
    `${plural(Number(job.suspect_tasks), "task")} in this model rest on the word of a convicted peer. ` +
    "A replay shows whether they are right.";
  return [
    h("div", "row", h("h1", "", titleOf(job)), stateBadge(job), actions),
    meter(job.round / job.rounds),
    figures(job),
    notice(cancelError, "bad"),
    notice(job.reason, job.state === "JOB_STATE_FAILED" ? "bad" : ""),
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
  const escapes = coverage?.escape_chances.map((e) =>
    h("div", "", `${chance(e.chance)} for ${plural(e.wrong_updates, "wrong update")}`),
  );
  return card(
    "Audits",
    facts(
      ["Recomputed", coverage && `${count(coverage.recomputed)} of the ${count(coverage.tasks)} tasks in the model`],
      ["Chance of escape", escapes],
      ["Audits", `${count(job.audits)} of ${plural(Number(job.tasks), "task")}, redone ones included`],
      ["Rewinds", String(job.rewinds)],
      ["Withstands", `${plural(job.tolerated_workers, "dishonest worker")}, by its rule or its guard`],
    ),
    coverage && footnote("The chances of escape are upper bounds, and assume that the verifiers are honest."),
    latest.length === 0 ? footnote("Nobody has been convicted.") : h("ul", "plain", latest),
  );
}

const cancelQuestion =
  "End this job? Its finished rounds are kept and paid for, and the rest of its budget comes back.";

/**
 * Shows one job, and refreshes the page every second until the job has ended.
 * @param {Page} page
 */
export function jobPage({ root, signal, id }) {
  const [top, funds, rest] = [h("div", "stack"), topUp(id), h("div", "stack")];
  root.append(top, rest);
  /** @type {number | undefined} The grid ends before this round, or follows the latest round if it is undefined. */
  let before;
  let slots = 7;
  let cancelError = "";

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
    const cancel = async () => {
      if (!confirm(cancelQuestion)) return;
      cancelError = await call("JobService/CancelJob", { id }).then(() => "", messageOf);
      await refresh();
    };
    if (!signal.aborted) document.title = `${titleOf(job)} · Assay`;
    show(top, summary(job, cancelError, cancel));
    if (job.state !== "JOB_STATE_PAUSED") funds.remove();
    else if (!funds.isConnected) top.after(funds);
    show(
      rest,
      charts(job, history),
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
        grid(job, list, history.incidents),
      ),
      h("div", "pair", auditsCard(job, history, showRound), details(job)),
    );
    return !ended(job);
  };
  return poll(signal, 1000, refresh);
}
