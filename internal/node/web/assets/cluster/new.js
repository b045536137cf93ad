/** @import { Dataset, Model, QuoteJobResponse } from "../api" */
/** @import { Page, Preview } from "./widgets.js" */
import { call, fetchJSON, fieldError, messageOf, requestId, uploadMessageOf, violationOf } from "../kit/api.js";
import { h, show } from "../kit/dom.js";
import { count, currency, exactXMR, roundedXMR } from "../kit/format.js";
import {
  card,
  copyable,
  facts,
  field,
  footnote,
  form,
  notice,
  options,
  showFieldError,
  valuesOf,
} from "../kit/parts.js";
import { builtInModels, modelFields, numberField, selectField, trainingCard } from "./settings.js";
import { fileOf, specOf } from "./spec.js";
import { samples } from "./widgets.js";

/** @param {Dataset} d */
const datasetOption = (d) =>
  options([d.name, d.name === "mnist-small" ? "mnist-small: handwritten digits, built in" : d.name]);

/** @param {Model} m */
const modelOption = (m) =>
  options([`onnx:${m.hash}`, `${m.name || m.hash.slice(0, 12)}: ONNX, ${count(m.parameters)} parameters`]);

/**
 * Shows the most that a job can cost, and warns if the account's balance is less.
 * @param {QuoteJobResponse} q
 */
function quote(q) {
  const unit = currency(q.play_money);
  if (q.price === "0") return h("p", "", "This cluster charges nothing.");
  return [
    h("p", "", h("span", "answer", roundedXMR(q.total, true)), ` ${unit} at most`),
    facts(
      ["Work", `${exactXMR(q.work)} ${unit}`],
      ["Audits, at most", `${exactXMR(q.audits)} ${unit}`],
      ["Fee, at most", q.fee !== "0" && `${exactXMR(q.fee)} ${unit}`],
      ["Your balance", !q.play_money && `${exactXMR(q.balance)} XMR`],
    ),
    !q.play_money &&
      BigInt(q.balance) < BigInt(q.total) &&
      h(
        "p",
        "notice",
        "Your balance is under the quote. ",
        h("a", { href: "#/money" }, "Deposit more"),
        ", or set a smaller budget.",
      ),
    footnote("That goes into escrow, and what is not spent comes back."),
  ];
}

/**
 * Returns a panel that lets the visitor datasetChanged one file, and calls send to upload it.
 * @param {"dataset" | "model"} kind
 * @param {string} hint
 * @param {(file: File, status: HTMLElement) => Promise<void>} send
 * @param {HTMLElement[]} more the fields to show beside the file input
 */
function uploader(kind, hint, send, ...more) {
  const [input, status] = [h("input", { type: "file" }), h("div", { class: "stack", role: "status" })];
  const upload = async () => {
    const file = input.files?.[0];
    show(status, file ? footnote("Uploading and reading…") : notice("Choose a file first."));
    if (file) await send(file, status).catch((error) => show(status, notice(uploadMessageOf(error), "bad")));
  };
  return h(
    "details",
    "",
    h("summary", "", kind === "model" ? "Upload an ONNX model" : "Upload a dataset"),
    h(
      "div",
      "stack",
      h("div", "fields", field(`${kind}-file`, "File", input, hint, "wide"), more),
      h("div", "row", h("button", { type: "button", onclick: upload }, "Upload")),
      status,
    ),
  );
}

/**
 * Moves an error about the learning rate of any optimizer to the form's single field for a learning rate.
 * @param {unknown} error
 */
function forForm(error) {
  const violation = violationOf(error);
  const isLearningRate = violation && /^(local\.)?optimizer\.\w+\.lr$/.test(violation.field);
  return isLearningRate ? fieldError("optimizer.lr", violation.description) : error;
}

/**
 * Makes a dataset's name of a file's name, without the extension or any character that a name may not have.
 * @param {string} filename
 */
function datasetNameOf(filename) {
  const stem = filename.replace(/\..*/, "");
  return stem.replace(/[^\w-]+/g, "-").replace(/^[-_]+/, "") || "data";
}

/**
 * Says how many rows a dataset has, and of what shape.
 * @param {Dataset} d
 */
function describeDataset(d) {
  const rows = `${count(d.train_rows)} training, ${count(d.validation_rows)} validation and ${count(d.test_rows)} test`;
  return `${rows} rows of ${d.shape.join(" × ")}, with ${d.classes ? `${d.classes} classes` : "real labels"}.`;
}

/**
 * Shows the form that submits a job. The quote and the job file beside the form follow each change.
 * @param {Page} page
 */
export async function newJobPage({ root, signal }) {
  const [{ datasets }, { models }] = await Promise.all([
    call("DatasetService/ListDatasets"),
    call("ModelService/ListModels"),
  ]);
  const [data, model] = [
    h("select", {}, datasets.map(datasetOption)),
    h("select", {}, options(...builtInModels), models.filter((m) => !m.pretrained).map(modelOption)),
  ];
  const [preview, price, file] = [
    h("div", "stack"),
    h("div", { class: "stack", "aria-live": "polite" }),
    h("div", "stack"),
  ];
  let request_id = requestId();
  let latestQuote = 0; // Quotes are numbered, so that a slow reply cannot replace a newer quote.
  let timer = 0;

  const updateQuote = async () => {
    const values = valuesOf(page);
    const thisQuote = ++latestQuote;
    request_id = requestId();
    for (const control of page.querySelectorAll('[name^="model."], [name^="optimizer.sgd"]')) {
      const [setting, kind] = control.id.split(".");
      /** @type {HTMLElement} */ (control.parentElement).hidden = values[setting] !== kind;
    }
    try {
      const spec = specOf(values);
      show(file, copyable(fileOf(spec)));
      const q = await call("JobService/QuoteJob", { spec });
      if (thisQuote === latestQuote) show(price, showFieldError(page), quote(q));
    } catch (error) {
      if (thisQuote === latestQuote)
        show(
          price,
          notice(showFieldError(page, forForm(error)), "bad") ||
            h("p", "soft", "There is no quote until the marked field is mended."),
        );
    }
  };
  const updatePreview = async () => {
    const d = /** @type {Dataset} */ (datasets.findLast((d) => d.name === data.value));
    const p = /** @type {Preview} */ (await fetchJSON(`previews/${d.content_hash}`));
    if (d.name !== data.value) return;
    if (!model.value.startsWith("onnx") && (p.kind === "text") !== (model.value === "gpt"))
      model.value = p.kind === "text" ? "gpt" : "mlp";
    show(
      preview,
      samples(p.samples, p, (s) => s.label),
      footnote(describeDataset(d)),
    );
  };
  const datasetChanged = () =>
    updatePreview()
      .catch((error) => show(preview, notice(messageOf(error), "bad")))
      .then(updateQuote);

  const addDataset = uploader(
    "dataset",
    "A table, a text, an .npz, or an archive of images or IDX files, of up to 512 MiB",
    async (upload, status) => {
      const values = valuesOf(page);
      const name = values["dataset-name"].trim() || datasetNameOf(upload.name);
      const side = Number(values["dataset-size"]);
      const settings = {
        label: values["dataset-label"].trim() || undefined,
        missing: values["dataset-missing"] || undefined,
        resize: side ? [side, side] : undefined,
        validation: Number(values["dataset-validation"]) || undefined,
      };
      const query = new URLSearchParams({ filename: upload.name, options: JSON.stringify(settings) });
      const { dataset, notes } = /** @type {{dataset: Dataset, notes: string[]}} */ (
        await fetchJSON(`datasets/${encodeURIComponent(name)}?${query}`, { method: "PUT", body: upload })
      );
      if (!datasets.some((d) => d.name === name)) data.append(...datasetOption(dataset));
      datasets.push(dataset);
      data.value = name;
      show(
        status,
        footnote(`Added as ${name}.`),
        notes.map((n) => footnote(n)),
      );
      await datasetChanged();
    },
    field("dataset-name", "Name", {}, "Default the file's"),
    field("dataset-label", "Label column", {}, "Unless the table shows which"),
    selectField("dataset-missing", "Empty cells", [
      ["", "Refuse"],
      ["drop", "Drop their rows"],
      ["fill", "Fill them in"],
    ]),
    numberField("dataset-size", "Resize images to", "", "Pixels a side"),
    selectField("dataset-validation", "Validation rows", [
      ["0.1", "A tenth"],
      ["", "None, or the file's"],
    ]),
  );

  const addModel = uploader("model", "One .onnx file with its weights inside", async (upload, status) => {
    const reply = /** @type {{model: Model}} */ (
      await fetchJSON(`models/${encodeURIComponent(upload.name)}`, { method: "PUT", body: upload })
    );
    model.append(...modelOption(reply.model));
    model.value = `onnx:${reply.model.hash}`;
    show(
      status,
      footnote("Added."),
      reply.model.warnings.map((w) => notice(w)),
    );
    await updateQuote();
  });

  const page = form(
    async (values) => {
      clearTimeout(timer);
      const { job } = await call("JobService/SubmitJob", { spec: specOf(values), request_id }).catch((error) =>
        Promise.reject(forForm(error)),
      );
      location.hash = `#/jobs/${job?.id}`;
      return undefined;
    },
    h("h1", "", "New job"),
    h(
      "div",
      "aside",
      h(
        "div",
        "stack",
        card("Data", field("dataset", "Dataset", data), preview, addDataset),
        card("Model", field("model", "Network", model), h("div", "fields", modelFields()), addModel),
        trainingCard(),
      ),
      h(
        "div",
        "stack",
        card("Quote", price, h("button", "primary", "Launch the job")),
        card(
          "The same job as a file",
          file,
          footnote("Save it, and run ", h("code", "", "assay job submit FILE"), "."),
        ),
      ),
    ),
  );
  page.oninput = ({ target }) => {
    clearTimeout(timer);
    request_id = requestId();
    timer = setTimeout(
      () => signal.aborted || (target === data ? datasetChanged() : updateQuote()),
      target instanceof HTMLSelectElement ? 0 : 350,
    );
  };
  root.append(page);
  await Promise.all([updateQuote(), datasetChanged()]);
}
