// This module shows the account's datasets and models, one of them at a time or all in a list, and removes them.

/** @import { Dataset, Model } from "../api" */
/** @import { Page, Preview, Session } from "./widgets.js" */
import { actionButton } from "../kit/actions.js";
import { ApiError, call, fetchJSON, requestId } from "../kit/api.js";
import { h, show } from "../kit/dom.js";
import { bytes, count } from "../kit/format.js";
import { badge, card, facts, footnote, notice, table } from "../kit/parts.js";
import { datasetRows } from "./samples.js";
import { modelChoice, modelTitle } from "./widgets.js";

/**
 * Returns the button that removes a dataset, or false for the built-in one.
 * @param {Dataset} d
 * @param {() => void} removed
 */
const removeDataset = ({ name }, removed) =>
  name !== "mnist-small" &&
  actionButton("Remove", () => call("DatasetService/RemoveDataset", { name, request_id: requestId() }).then(removed), {
    class: "danger",
    "aria-label": `Remove ${name}`,
    question: `Remove the dataset ${name}? Jobs that use it keep their own copy.`,
  });

/**
 * Returns the button that removes a model, or false if the visitor may not remove it.
 * @param {Model} m
 * @param {Session} session
 * @param {() => void} removed
 */
const removeModel = (m, session, removed) =>
  (!m.public || session.admin) &&
  actionButton(
    "Remove",
    () => call("ModelService/RemoveModel", { hash: m.hash, request_id: requestId() }).then(removed),
    {
      class: "danger",
      "aria-label": `Remove ${modelTitle(m)}`,
      question: `Remove ${modelTitle(m)}${m.public ? " for every account" : ""}? Jobs that use it keep their own copy.`,
    },
  );

/** @param {Model} m */
const kindOf = (m) => [m.pretrained ? "Pretrained " : "ONNX ", m.public && badge("offered to all", "good")];

/** @param {string} message */
const notFound = (message) => new ApiError({ code: "not_found", message });

const backToTheList = () => location.replace("#/data");

/**
 * Lists the account's datasets and models, and the models that the cluster offers.
 * @param {Page} page
 */
export async function dataPage({ root, session, reopen }) {
  const [{ datasets }, { models }] = await Promise.all([
    call("DatasetService/ListDatasets"),
    call("ModelService/ListModels"),
  ]);
  const upload = h("a", { class: "button primary end", href: "#/new?dataset=" }, "Upload");
  show(
    root,
    h("div", "row", h("h1", "", "Datasets and models"), upload),
    card(
      "Datasets",
      table(
        datasets,
        "",
        ["Name", (d) => h("a", { href: `#/datasets/${d.name}` }, d.name)],
        ["Training rows", (d) => count(d.train_rows), "number"],
        ["Validation", (d) => count(d.validation_rows), "number optional"],
        ["Test", (d) => count(d.test_rows), "number optional"],
        ["Shape", (d) => d.shape.join(" × "), "number optional"],
        ["Action", (d) => removeDataset(d, reopen) || badge("built in"), "number"],
      ),
    ),
    card(
      "Models to start from",
      table(
        models,
        "You have uploaded no model, and the cluster offers none.",
        ["Name", (m) => h("a", { href: `#/models/${m.hash}` }, modelTitle(m))],
        ["Kind", kindOf, "optional"],
        ["Parameters", (m) => count(m.parameters), "number"],
        ["Action", (m) => removeModel(m, session, reopen), "number"],
      ),
      footnote(
        "A trained model is on its job's page. ",
        h("code", "", "assay model add"),
        " uploads a pretrained one.",
      ),
    ),
  );
}

/**
 * Shows one dataset with its first rows.
 * @param {Page} page
 */
export async function datasetPage({ root, id }) {
  const d = (await call("DatasetService/ListDatasets")).datasets.find((d) => d.name === id);
  if (!d) throw notFound(`you have no dataset named ${id}`);
  const preview = /** @type {Preview} */ (await fetchJSON(`previews/${d.content_hash}`));
  const train = h("a", { class: "button primary", href: `#/new?dataset=${d.name}` }, "Train on it");
  const more = d.classes > preview.classes.length && `, and ${count(d.classes - preview.classes.length)} more`;
  show(
    root,
    h("div", "row", h("h1", "", d.name), h("div", "row end", train, removeDataset(d, backToTheList))),
    card("Its first rows, as the model sees them", datasetRows(preview, d)),
    card(
      "About it",
      facts(
        ["Classes", preview.classes.length > 0 && [preview.classes.join(", "), more]],
        ["Columns", preview.columns.join(", ")],
        ["Content hash", h("code", "", d.content_hash)],
        ["Jobs", h("a", { href: `#/jobs?search=${d.name}` }, "Search for its name")],
      ),
    ),
  );
}

/**
 * Shows one model that a job can start from.
 * @param {Page} page
 */
export async function modelPage({ root, id, session }) {
  const m = (await call("ModelService/ListModels")).models.find((m) => m.hash === id);
  if (!m) throw notFound("you have no such model, and the cluster does not offer it");
  const href = `#/new?model=${modelChoice(m)}`;
  const train = h("a", { class: "button primary", href }, m.pretrained ? "Fine-tune it" : "Train it");
  show(
    root,
    h("div", "row", h("h1", "", modelTitle(m)), h("div", "row end", train, removeModel(m, session, backToTheList))),
    m.warnings.map((warning) => notice(warning)),
    card(
      "About it",
      facts(
        ["Kind", kindOf(m)],
        ["Parameters", count(m.parameters)],
        ["Size", m.pretrained && bytes(m.base_bytes)],
        ["Hash", h("code", "", m.hash)],
        ["To get a copy", m.pretrained && h("code", "", `assay model download ${m.hash} --out DIR`)],
      ),
    ),
  );
}
