// This module shows the page on which the visitor tries a tuned model: a chat with the result beside its base, or for a
// classifier, the classes of a text.

/** @import { Page, Preview } from "./widgets.js" */
import { call, fetchJSON, fieldError, messageOf, violationOf } from "../kit/api.js";
import { h, show } from "../kit/dom.js";
import { count, figure, percent, plural } from "../kit/format.js";
import { card, field, footnote, form, meter, notice, showFieldError, valuesOf } from "../kit/parts.js";
import { streamJSON } from "../kit/stream.js";
import { titleOf } from "./widgets.js";

/** @typedef {{role: string, content: string}} Message */
/**
 * A Line is one line of POST /api/jobs/ID/chat. It is a piece of the answer, or the whole answer, which comes last.
 * @typedef {{piece: string} | {text: string, finish_reason: string, output_ids: number[], tokens_per_second: number,
 *   round: number, template: boolean}} Line
 */
/**
 * A Side is one of the two models, with the earlier turns that it has answered.
 * @typedef {{base: boolean, title: string, history: Message[]}} Side
 */

/**
 * Returns the settings of a request, from the values of the chat's form.
 * @param {Record<string, string>} values
 */
function writingOf({ temperature, length }) {
  if (!/^\d*\.?\d+$/.test(temperature.trim())) throw fieldError("temperature", "must be a number such as 0 or 0.8");
  if (!/^[1-9]\d{0,3}$/.test(length.trim()) || Number(length) > 1024)
    throw fieldError("length", "must be a whole number from 1 to 1024");
  return { temperature: Number(temperature), length: Number(length), seed: Math.floor(Math.random() * 2 ** 32) };
}

/**
 * Streams one side's answer to a question into a new card. The question joins the side's history once it is answered.
 * @param {string} id
 * @param {Side} side
 * @param {Record<string, string>} values
 * @param {AbortSignal} signal
 */
function answer(id, side, values, signal) {
  const [text, remark] = [h("p", "text"), h("div", "", footnote("Waiting for the model…"))];
  const element = h("section", `card ${side.base ? "base" : "tuned"}`, h("h2", "", side.title), text, remark);
  const question = { role: "user", content: values.message };
  const system = values.system.trim() ? [{ role: "system", content: values.system }] : [];
  const request = { messages: [...system, ...side.history, question], base: side.base, ...writingOf(values) };
  const read = async () => {
    for await (const value of streamJSON(`jobs/${id}/chat`, request, signal)) {
      const line = /** @type {Line} */ (value);
      if ("piece" in line) {
        text.append(line.piece);
        show(remark);
        continue;
      }
      if (line.template) side.history.push(question, { role: "assistant", content: line.text });
      const ends = { length: ", cut off by the limit on tokens", time: ", cut off by the limit on time" };
      return footnote(
        `${plural(line.output_ids.length, "token")} at ${figure(line.tokens_per_second)} a second`,
        Reflect.get(ends, line.finish_reason),
        side.base ? "." : `, from the model of round ${count(line.round)}.`,
        !line.template && " It has no chat template, so it reads each message on its own.",
      );
    }
    return notice("The answer broke off.", "bad");
  };
  const explain = (/** @type {unknown} */ error) => {
    if (signal.aborted) return footnote("Stopped. The model will not remember this turn.");
    const violation = violationOf(error);
    const advice = side.history.length > 0 ? ". Start a new chat to go on." : ".";
    return notice(violation?.field === "messages" ? violation.description + advice : messageOf(error), "bad");
  };
  return {
    element,
    done: read()
      .catch(explain)
      .then((last) => show(remark, last)),
  };
}

/**
 * Returns the chat with a job's result and its base.
 * @param {string} id
 * @param {AbortSignal} leaving
 */
function chat(id, leaving) {
  /** @type {Side[]} */
  const sides = [
    { base: false, title: "Tuned", history: [] },
    { base: true, title: "Base", history: [] },
  ];
  const turns = h("div", { class: "stack", role: "log", "aria-label": "The chat" });
  const message = h("textarea", { rows: 2 });
  let stopping = new AbortController();
  const stop = h("button", { type: "button", disabled: true, onclick: () => stopping.abort() }, "Stop");
  const restart = () => {
    stopping.abort();
    for (const side of sides) side.history = [];
    turns.replaceChildren();
    message.focus();
  };
  const send = async () => {
    const values = valuesOf(element);
    if (!values.message.trim()) throw fieldError("message", "needs some text");
    stopping = new AbortController();
    const answers = sides.map((side) => answer(id, side, values, AbortSignal.any([stopping.signal, leaving])));
    const cards = answers.map((a) => a.element);
    const turn = h(
      "div",
      { class: "turn stack", "aria-busy": "true" },
      h("p", "question", values.message),
      h("div", "pair", cards),
    );
    showFieldError(element);
    turns.append(turn);
    message.value = "";
    stop.disabled = false;
    element.scrollIntoView({ block: "nearest" });
    await Promise.all(answers.map((a) => a.done));
    turn.ariaBusy = null;
    if (document.activeElement === stop) message.focus();
    stop.disabled = true;
    return undefined;
  };
  const element = form(
    send,
    field("message", "Your message", message, "Enter sends it, and Shift+Enter starts a new line."),
    h(
      "div",
      "row",
      h("button", "primary", "Send"),
      stop,
      h("button", { type: "button", class: "end", onclick: restart }, "New chat"),
    ),
    h(
      "details",
      "",
      h("summary", "", "Settings"),
      h(
        "div",
        "fields",
        field("system", "System prompt", h("textarea", { rows: 2 }), "", "wide"),
        field("temperature", "Temperature", { value: "0", inputmode: "decimal" }, "0 takes the likeliest"),
        field("length", "Most tokens", { value: "200", inputmode: "numeric" }, "For each answer"),
      ),
    ),
  );
  message.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    element.requestSubmit();
  };
  return [turns, h("section", "card", element)];
}

/**
 * Returns the form in which a tuned encoder classifies a text.
 * @param {string} id
 */
function classifier(id) {
  const outcome = h("div", { class: "stack", "aria-live": "polite" }, footnote("It appears here."));
  const classify = async (/** @type {Record<string, string>} */ { prompt }) => {
    show(outcome);
    /** @type {{predictions: {chances: {class: string, probability: number}[]}[], notes: string[], round: number}} */
    const { predictions, notes, round } = await fetchJSON(`jobs/${id}/predict`, { method: "POST", body: prompt });
    const { chances } = predictions[0];
    const bars = chances.map((c) => [
      h("span", "", c.class),
      meter(c.probability),
      h("span", "number", percent(c.probability)),
    ]);
    show(
      outcome,
      h("p", { class: "answer", id: "answer" }, chances[0].class),
      h("div", "chances", bars),
      notes.map((note) => notice(`${note}.`)),
      footnote(`From the model of round ${count(round)}.`),
    );
    return undefined;
  };
  const button = h("div", "row", h("button", "primary", "Classify"));
  const input = form(classify, field("prompt", "A text", h("textarea", { rows: 4 })), button);
  return h("div", "pair", card("Try it", input), card("Prediction", outcome));
}

/**
 * Shows the page on which the visitor tries the last sealed model of a job that tunes a pretrained model.
 * @param {Page} page
 */
export async function chatPage({ root, signal, id }) {
  const { job } = await call("JobService/GetJob", { id });
  if (!job) return;
  const link = h("a", { href: `#/jobs/${id}` }, titleOf(job));
  const base = job.spec?.model?.pretrained;
  if (!base || job.sealed_round === 0) {
    const why = base ? "The job has sealed no round yet, so it has no model." : "Only a tuned pretrained model chats.";
    return show(root, h("h1", "", "Chat with ", link), notice(why));
  }
  const preview = /** @type {Preview} */ (await fetchJSON(`previews/${job.spec?.dataset?.hash}?layout_only`));
  const classifies = preview.classes.length > 0;
  const baseName = base.name || "its base";
  const about = classifies ? `A classifier made from ${baseName}.` : `The result beside ${baseName}, as it was before.`;
  root.append(h("div", "", h("h1", "", classifies ? "Try " : "Chat with ", link), h("p", "soft", about)));
  root.append(...(classifies ? [classifier(id)] : chat(id, signal)));
}
