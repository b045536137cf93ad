// This module shows the form that submits a job, whether it trains a network or fine-tunes a pretrained model.

/** @import { Dataset, JobSpec, Model } from "../api" */
/** @import { Draft } from "./draft.js" */
/** @import { Setting, Values } from "./spec.js" */
/** @import { Page, Preview } from "./widgets.js" */
import { spendingForm } from "../kit/actions.js";
import { call, fetchJSON, fieldError, isTransient, messageOf, violationOf } from "../kit/api.js";
import { h, show } from "../kit/dom.js";
import { count } from "../kit/format.js";
import { card, copyable, field, footnote, notice, options, save, valuesOf } from "../kit/parts.js";
import { draftOfJob, earlierData, loadDraft, saveDraft } from "./draft.js";
import { jobOffer } from "./quote.js";
import { datasetRows } from "./samples.js";
import * as fields from "./settings.js";
import { fileOf, specOf, valuesIn } from "./spec.js";
import { datasetUploader, modelUploader, sourceOf } from "./upload.js";
import { builtInModels, modelChoice, modelTitle } from "./widgets.js";

/**
 * @param {Model[]} models
 * @param {Draft} draft
 */
function modelOptions(models, { earlier }) {
  const group = (/** @type {string} */ label, /** @type {[string, string][]} */ choices) =>
    choices.length > 0 && h("optgroup", { label }, options(...choices));
  const stored = (/** @type {boolean} */ pretrained) =>
    models
      .filter((m) => m.pretrained === pretrained)
      .map(
        (m) =>
          /** @type {[string, string]} */ ([modelChoice(m), `${modelTitle(m)}: ${count(m.parameters)} parameters`]),
      );
  const isUnlisted = earlier?.model.includes(":") && !models.some((m) => modelChoice(m) === earlier.model);
  return [
    options(["", "Choose a model"]),
    group("Train a new network", Object.entries(builtInModels)),
    group("Fine-tune a pretrained model", stored(true)),
    group("Train an ONNX model", stored(false)),
    earlier && isUnlisted && options([earlier.model, `The model that ${earlier.title} started from`]),
  ];
}

/**
 * @param {Dataset[]} datasets
 * @param {Draft} draft
 */
const datasetOptions = (datasets, { earlier }) => [
  options(["", "Choose a dataset, or upload one"]),
  datasets.flatMap(({ name }) =>
    options([name, name === "mnist-small" ? `${name}: handwritten digits, built in` : name]),
  ),
  earlier &&
    !datasets.some((d) => d.content_hash === earlier.dataset.hash) &&
    options([earlierData, `The data of ${earlier.title}`]),
];

/**
 * Shows a job as a file. If this browser knows the data's source, the file names the sources of the data and of the
 * model beside their hashes, so that it also trains without a cluster.
 * @param {JobSpec} spec
 * @param {string} account
 * @param {Model | undefined} model
 */
function jobFile(spec, account, model) {
  const { name, hash = "", ...preparation } = spec.dataset ?? {};
  const source = sourceOf(account, hash);
  const { init, lora, onnx, pretrained } = spec.model ?? {};
  const isModelLocal = !init && !lora?.hash && !onnx?.base && (!(onnx || pretrained) || Boolean(model?.name));
  const isLocal = isModelLocal && (name === "mnist-small" || Boolean(source));
  const file = structuredClone(spec);
  if (name === "mnist-small") Object.assign(file, { dataset: { name, ...preparation } });
  else if (isLocal) Object.assign(file, { dataset: { ...source, hash, ...preparation } });
  if (isLocal && model && file.model?.onnx) file.model.onnx.path = model.name;
  if (isLocal && model && file.model?.pretrained) file.model.pretrained = { source: model.name, hash: model.hash };
  const [text, code] = [fileOf(file), (/** @type {string} */ command) => h("code", "", command)];
  return [
    copyable(text),
    h("div", "row", h("button", { type: "button", onclick: () => save("job.yaml", text) }, "Save job.yaml")),
    footnote(
      isLocal && (source || model) && "Keep it beside the files that it names. ",
      [code("assay job submit job.yaml"), " runs it here."],
      isLocal && [" ", code("assay train job.yaml"), " gives the same model on your own machine."],
      isLocal &&
        model?.pretrained && [" If you lack the base, ", code("assay model download HASH --out SOURCE"), " gets it."],
    ),
  ];
}

/**
 * Puts a refusal of the dataset in the words of the form, where the cluster's advice is about a job file.
 * @param {unknown} error
 */
function forForm(error) {
  const { field, description = "" } = violationOf(error) ?? {};
  const [problem, advice] = description.split("; give the dataset's source");
  return field === "dataset" && advice ? fieldError(field, `${problem}. Upload its file below, for this model`) : error;
}

/**
 * Shows the form that submits a job. The quote and the job file beside the form follow each change. The URL's query may
 * name a job to run again, a model or a dataset.
 * @param {Page} page
 */
export async function newJobPage({ root, signal, session, query, reopen }) {
  const [{ datasets }, { models }, { job: settings, reading }] = await Promise.all([
    call("DatasetService/ListDatasets"),
    call("ModelService/ListModels"),
    /** @type {Promise<{job: Setting[], reading: Setting[]}>} */ (fetchJSON("settings")),
  ]);
  const from = query.get("from");
  if (query.has("model")) saveDraft(session.account, null);
  const draft = from ? await draftOfJob(from, settings, datasets) : loadDraft(session.account);
  if (signal.aborted) return;
  history.replaceState(null, "", "#/new");
  const [model, data] = [
    h("select", {}, modelOptions(models, draft)),
    h("select", {}, datasetOptions(datasets, draft)),
  ];
  const [rows, file] = [h("div", "stack"), h("div", "stack")];
  /** @type {Values} */
  let defaults = {};
  const chosenModel = () => models.find((m) => modelChoice(m) === model.value);
  const chosenData = () => datasets.find((d) => d.name === data.value);
  const base = () => model.value.match(/^pretrained:(.*)/)?.[1] ?? "";
  const arrange = () => {
    fields.arrangeFields(element, settings, defaults);
    if (!signal.aborted) saveDraft(session.account, { ...draft, values: valuesOf(element) });
  };
  const emptyFields = (/** @type {RegExp} */ pattern) => {
    for (const { name } of settings.filter((s) => pattern.test(s.name))) fields.controlOf(element, name).value = "";
  };

  const offer = async (/** @type {Values} */ values) => {
    const named = chosenData();
    const dataset = named ? { name: named.name, hash: named.content_hash } : data.value && draft.earlier?.dataset;
    if (!dataset || !values.model) {
      show(file, footnote("It appears here."));
      return `Choose or upload ${values.model ? "a dataset" : "a model"} to get a quote.`;
    }
    const [spec, stored] = [specOf(values, settings, dataset), chosenModel()];
    if (spec.model?.pretrained && /^[ -~]+$/.test(stored?.name ?? "")) spec.model.pretrained.name = stored?.name;
    show(file, jobFile(spec, session.account, stored));
    const q = await call("JobService/QuoteJob", { spec }).catch((error) => Promise.reject(forForm(error)));
    if (JSON.stringify(values) === JSON.stringify(valuesOf(element))) {
      defaults = valuesIn(q.spec, settings);
      arrange();
    }
    const requestWith = (/** @type {string} */ budget) => ({ spec: { ...spec, budget } });
    return jobOffer("Launch", q, spec.budget, requestWith, () => saveDraft(session.account, null));
  };

  /** @param {boolean} [isNew] whether the dataset has just been chosen, so that the model may be changed to suit it */
  const showRows = async (isNew) => {
    const [value, named] = [data.value, chosenData()];
    const hash = value && (named?.content_hash ?? draft.earlier?.dataset.hash);
    const isCurrent = () => !signal.aborted && data.value === value && chosenData() === named;
    if (!hash) return show(rows);
    try {
      const preview = /** @type {Preview} */ (await fetchJSON(`previews/${hash}`));
      if (!isCurrent()) return;
      show(rows, datasetRows(preview, named));
      if (isNew && model.value in builtInModels && (preview.kind === "text") !== (model.value === "gpt"))
        choose(model, preview.kind === "text" ? "gpt" : "mlp");
    } catch (error) {
      if (!isCurrent()) return;
      show(rows, notice(messageOf(error), "bad"));
      if (isTransient(error)) setTimeout(() => isCurrent() && showRows(isNew), 1000);
    }
  };
  const choose = (/** @type {HTMLSelectElement} */ select, /** @type {string} */ value) => {
    select.value = [...select.options].some((option) => option.value === value) ? value : "";
    select.dispatchEvent(new Event("input", { bubbles: true }));
  };

  // Choosing a file empties the list's choice, so that no job can start on other data before the upload has ended.
  const addDataset = datasetUploader({
    account: session.account,
    options: reading,
    base,
    exists: (name) => datasets.some((d) => d.name === name),
    chosen: () => choose(data, ""),
    added: async (dataset) => {
      const at = datasets.findIndex((d) => d.name === dataset.name);
      datasets[at < 0 ? datasets.length : at] = dataset;
      data.replaceChildren(...h("select", {}, datasetOptions(datasets, draft)).children);
      choose(data, dataset.name);
    },
  });
  const addModel = modelUploader(
    () => choose(model, ""),
    async (added) => {
      if (!models.some((m) => m.hash === added.hash)) models.push(added);
      model.replaceChildren(...h("select", {}, modelOptions(models, draft)).children);
      choose(model, modelChoice(added));
    },
  );
  const startAfresh = () => {
    saveDraft(session.account, null);
    reopen();
  };
  const folded = (/** @type {string} */ summary, /** @type {HTMLElement} */ content) =>
    h("details", "", h("summary", "", summary), content);
  const noBases =
    !models.some((m) => m.pretrained) &&
    footnote("To fine-tune, the operator offers a base with ", h("code", "", "assay model add MODEL --public"), ".");
  const { element, refresh } = spendingForm({
    label: "Launch",
    offer,
    layout: (checkout) => [
      h(
        "div",
        "row",
        h("h1", "", "New job"),
        h("button", { type: "button", class: "end", onclick: startAfresh }, "Start afresh"),
      ),
      h(
        "div",
        "aside",
        h(
          "div",
          "stack",
          card(
            "Model",
            field("model", "Start from", model),
            fields.labelledFields(settings, fields.modelLabels),
            noBases,
            addModel,
          ),
          card(
            "Data",
            field("dataset", "Dataset", data),
            rows,
            addDataset,
            fields.labelledFields(settings, fields.dataLabels),
          ),
          card(
            "Training",
            fields.labelledFields(settings, fields.trainingLabels),
            footnote("An empty field takes the cluster's default, which it shows in grey."),
            folded("Budget, audits, slow links and more", fields.labelledFields(settings, fields.furtherLabels)),
            folded("Every other setting of a job file", fields.otherFields(settings)),
          ),
        ),
        h("div", "stack", card("Quote", checkout), card("The same job as a file", file)),
      ),
    ],
  });

  element.addEventListener("input", ({ target }) => {
    const { name, value } = /** @type {HTMLInputElement} */ (target);
    if (target === data) {
      emptyFields(/^(dataset\.|loss)/);
      delete defaults.workers; // That default depends on whose data it is.
      showRows(true);
    } else if (target === model) {
      emptyFields(/^model\./);
      fields.controlOf(element, "model.lora").value = base() && "on";
      if (base() && ["", "mnist-small"].includes(data.value)) {
        choose(data, "");
        addDataset.open = true;
      }
    } else if (value) {
      fields.chooseKindsOf(element, settings, name);
      if (name === "rounds" || name === "epochs") emptyFields(name === "rounds" ? /^epochs$/ : /^rounds$/);
    }
    arrange();
  });
  for (const name of ["dataset", ...settings.map((s) => s.name)]) {
    const control = fields.controlOf(element, name);
    control.value = draft.values[name] ?? "";
    if (!control.value) control.value = ""; // The draft may name a dataset or a model that has been removed since.
    if (!control.value) continue;
    fields.chooseKindsOf(element, settings, name);
    control.closest("details")?.setAttribute("open", "");
  }
  if (query.has("model")) choose(model, query.get("model") ?? "");
  if (query.has("dataset")) choose(data, query.get("dataset") ?? "");
  addDataset.open = !data.value;
  arrange();
  root.append(element);
  await Promise.all([refresh(), query.has("dataset") || showRows()]);
}
