/** @import { Dataset, Model, QuoteJobResponse } from "../api" */
/** @import { Page, Preview } from "./widgets.js" */
import { ask, call, messageOf, requestId } from "../kit/api.js";
import { h, show } from "../kit/dom.js";
import { count, currency, exactly, roughly } from "../kit/format.js";
import { aside, blame, card, copyable, facts, field, form, notice, options, valuesOf } from "../kit/parts.js";
import { fileOf, specOf } from "./spec.js";
import { samples } from "./widgets.js";

/**
 * @param {string} name
 * @param {string} label
 * @param {string} value
 * @param {string} [hint]
 */
const number = (name, label, value, hint) => field(name, label, { value, inputmode: "decimal" }, hint);

/**
 * @param {string} name
 * @param {string} label
 * @param {[string, string][]} choices
 * @param {string} [hint]
 */
const select = (name, label, choices, hint) => field(name, label, h("select", {}, options(...choices)), hint);

/** @param {Dataset} d */
const datasetOption = (d) => options([d.name, d.name === "mnist-small" ? "mnist-small: handwritten digits, built in" : d.name]);

/** @param {Model} m */
const modelOption = (m) => options([`onnx:${m.hash}`, `${m.name || m.hash.slice(0, 12)}: ONNX, ${count(m.parameters)} parameters`]);

/** @type {[string, string][]} */
const builtIn = [
  ["mlp", "Dense network (MLP)"],
  ["cnn", "Convolutional network"],
  ["resnet", "ResNet"],
  ["gpt", "Transformer for text (GPT)"],
  ["linear", "Linear"],
];

const shapes = () => [
  field("model.mlp.hidden", "Hidden layers", { value: "128" }, "Their widths"),
  field("model.cnn.channels", "Channels", { value: "32, 64" }, "Of each convolution"),
  field("model.cnn.hidden", "Hidden layers", { value: "128" }, "Their widths"),
  number("model.resnet.depth", "Depth", "18", "18, 34 or 50"),
  number("model.resnet.width", "Width", "64"),
  number("model.gpt.layers", "Layers", "2"),
  number("model.gpt.heads", "Heads", "4"),
  number("model.gpt.width", "Width", "128"),
];

const training = () =>
  card(
    "Training",
    h(
      "div",
      "fields",
      field("name", "Name", { placeholder: "digits" }),
      number("rounds", "Rounds", "300", "Steps of the model"),
      number("batch_size", "Batch size", "32", "Rows for each slot"),
      select("optimizer", "Optimizer", [
        ["adam", "Adam"],
        ["adamw", "AdamW"],
        ["sgd", "SGD"],
      ]),
      number("optimizer.lr", "Learning rate", "0.003"),
      number("optimizer.sgd.momentum", "Momentum", "0.9", "Nesterov's"),
      number("slots", "Slots", "7", "Trainers side by side"),
      select(
        "workers",
        "Who may see it",
        [
          ["", "Default"],
          ["invited", "Invited workers"],
          ["anyone", "Anyone"],
        ],
        "Your own data or model goes only to invited workers",
      ),
    ),
    h(
      "details",
      "",
      h("summary", "", "Audits, slow links and more"),
      h(
        "div",
        "fields",
        number("audit_rate", "Audit rate", "", "Default 0.1 of the tasks"),
        select(
          "aggregation",
          "Aggregation",
          [
            ["", "Default"],
            ["multi_krum", "Multi-Krum"],
            ["krum", "Krum"],
            ["bulyan", "Bulyan"],
            ["median", "Median"],
            ["trimmed_mean", "Trimmed mean"],
            ["mean", "Mean"],
          ],
          "Default the mean, under Krum's guard",
        ),
        select("schedule", "Schedule", [
          ["", "Constant"],
          ["linear", "Linear, to zero"],
          ["cosine", "Cosine"],
        ]),
        number("local.steps", "Local steps", "", "The optimizer above takes them"),
        select("encoding", "Encoding", [
          ["", "float32"],
          ["bfloat16", "bfloat16"],
          ["int8", "int8"],
          ["one_bit", "One bit"],
        ]),
        number("bucket_size", "Bucket size", "", "For relays"),
        number("seed", "Seed", "", "Default 1"),
        number("budget", "Budget, in XMR", "", "Default the quote"),
      ),
    ),
  );

/** @param {QuoteJobResponse} q */
function quote(q) {
  const unit = currency(q.play_money);
  if (q.price === "0") return h("p", "", "This cluster charges nothing.");
  return [
    h("p", "", h("span", "answer", roughly(q.total, true)), ` ${unit} at most`),
    facts(
      ["Work", `${exactly(q.work)} ${unit}`],
      ["Audits, at most", `${exactly(q.audits)} ${unit}`],
      ["Fee, at most", q.fee !== "0" && `${exactly(q.fee)} ${unit}`],
      ["Your balance", !q.play_money && `${exactly(q.balance)} XMR`],
    ),
    !q.play_money &&
      BigInt(q.balance) < BigInt(q.total) &&
      h("p", "notice", "Your balance is under the quote. ", h("a", { href: "#/money" }, "Deposit more"), ", or set a smaller budget."),
    aside("That goes into escrow, and what is not spent comes back."),
  ];
}

/**
 * Returns a panel that sends one file.
 * @param {"dataset" | "model"} kind
 * @param {string} hint
 * @param {(file: File, status: HTMLElement) => Promise<void>} send
 * @param {HTMLElement[]} more fields
 */
function uploader(kind, hint, send, ...more) {
  const [input, status] = [h("input", { type: "file" }), h("div", { class: "stack", role: "status" })];
  const upload = async () => {
    const file = input.files?.[0];
    show(status, file ? aside("Uploading and reading…") : notice("Choose a file first."));
    if (file) await send(file, status).catch((error) => show(status, notice(messageOf(error).replace(/^(file|hash): /, ""), "bad")));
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

/** @param {Page} page */
export async function newJobPage({ root, signal }) {
  const [{ datasets }, { models }] = await Promise.all([call("DatasetService/ListDatasets"), call("ModelService/ListModels")]);
  const [data, model] = [h("select", {}, datasets.map(datasetOption)), h("select", {}, options(...builtIn), models.map(modelOption))];
  const [preview, price, file] = [h("div", "stack"), h("div", { class: "stack", "aria-live": "polite" }), h("div", "stack")];
  let [request_id, edition, timer] = [requestId(), 0, 0];

  /** @param {unknown} error */
  const placed = (error) => new Error(messageOf(error).replace(/^(local\.)?optimizer\.\w+\.lr:/, "optimizer.lr:"));
  const review = async () => {
    const [values, mine] = [valuesOf(page), ++edition];
    request_id = requestId();
    for (const control of page.querySelectorAll('[name^="model."], [name^="optimizer.sgd"]')) {
      const [setting, kind] = control.id.split(".");
      /** @type {HTMLElement} */ (control.parentElement).hidden = values[setting] !== kind;
    }
    try {
      const spec = specOf(values);
      show(file, copyable(fileOf(spec)));
      const q = await call("JobService/QuoteJob", { spec });
      if (mine === edition) show(price, blame(page), quote(q));
    } catch (error) {
      if (mine === edition) show(price, notice(blame(page, placed(error)), "bad") || h("p", "soft", "There is no quote until the marked field is mended."));
    }
  };
  const look = async () => {
    const d = /** @type {Dataset} */ (datasets.findLast((d) => d.name === data.value));
    const p = /** @type {Preview} */ (await ask(`previews/${d.content_hash}`));
    if (d.name !== data.value) return;
    if (!model.value.startsWith("onnx") && (p.kind === "text") !== (model.value === "gpt")) model.value = p.kind === "text" ? "gpt" : "mlp";
    show(
      preview,
      samples(p.samples, p, (s) => s.label),
      aside(
        `${count(d.train_rows)} training, ${count(d.validation_rows)} validation and ${count(d.test_rows)} test rows of ${d.shape.join(" × ")}, with ${d.classes ? `${d.classes} classes` : "real labels"}.`,
      ),
    );
  };
  const choose = () =>
    look()
      .catch((error) => show(preview, notice(messageOf(error), "bad")))
      .then(review);

  const addDataset = uploader(
    "dataset",
    "A table, a text, an .npz, or an archive of images or IDX files, of up to 512 MiB",
    async (upload, status) => {
      const values = valuesOf(page);
      const name =
        values["dataset-name"].trim() ||
        upload.name
          .replace(/\..*/, "")
          .replace(/[^\w-]+/g, "-")
          .replace(/^[-_]+/, "") ||
        "data";
      const side = Number(values["dataset-size"]);
      const settings = {
        label: values["dataset-label"].trim() || undefined,
        missing: values["dataset-missing"] || undefined,
        resize: side ? [side, side] : undefined,
        validation: Number(values["dataset-validation"]) || undefined,
      };
      const query = new URLSearchParams({ filename: upload.name, options: JSON.stringify(settings) });
      const { dataset, notes } = /** @type {{dataset: Dataset, notes: string[]}} */ (
        await ask(`datasets/${encodeURIComponent(name)}?${query}`, { method: "PUT", body: upload })
      );
      if (!datasets.some((d) => d.name === name)) data.append(...datasetOption(dataset));
      datasets.push(dataset);
      data.value = name;
      show(
        status,
        aside(`Added as ${name}.`),
        notes.map((n) => aside(n)),
      );
      await choose();
    },
    field("dataset-name", "Name", {}, "Default the file's"),
    field("dataset-label", "Label column", {}, "Unless the table shows which"),
    select("dataset-missing", "Empty cells", [
      ["", "Refuse"],
      ["drop", "Drop their rows"],
      ["fill", "Fill them in"],
    ]),
    number("dataset-size", "Resize images to", "", "Pixels a side"),
    select("dataset-validation", "Validation rows", [
      ["0.1", "A tenth"],
      ["", "None, or the file's"],
    ]),
  );

  const addModel = uploader("model", "One .onnx file with its weights inside", async (upload, status) => {
    const reply = /** @type {{model: Model}} */ (await ask(`models/${encodeURIComponent(upload.name)}`, { method: "PUT", body: upload }));
    model.append(...modelOption(reply.model));
    model.value = `onnx:${reply.model.hash}`;
    show(
      status,
      aside("Added."),
      reply.model.warnings.map((w) => notice(w)),
    );
    await review();
  });

  const page = form(
    async (values) => {
      clearTimeout(timer);
      const { job } = await call("JobService/SubmitJob", { spec: specOf(values), request_id }).catch((error) => Promise.reject(placed(error)));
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
        card("Model", field("model", "Network", model), h("div", "fields", shapes()), addModel),
        training(),
      ),
      h(
        "div",
        "stack",
        card("Quote", price, h("button", "primary", "Launch the job")),
        card("The same job as a file", file, aside("Save it, and run ", h("code", "", "assay job submit FILE"), ".")),
      ),
    ),
  );
  page.oninput = ({ target }) => {
    clearTimeout(timer);
    request_id = requestId();
    timer = setTimeout(() => signal.aborted || (target === data ? choose() : review()), target instanceof HTMLSelectElement ? 0 : 350);
  };
  root.append(page);
  await Promise.all([review(), choose()]);
}
