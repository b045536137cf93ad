// This module keeps what the form for a new job holds while the visitor is elsewhere, and fills it in from a job.

/** @import { Dataset, DatasetSpec_Reading, JobSpec } from "../api" */
/** @import { Setting, Values } from "./spec.js" */
import { call, isTransient } from "../kit/api.js";
import { modelLabels, trainingLabels } from "./settings.js";
import { specOf, valuesIn } from "./spec.js";
import { titleOf } from "./widgets.js";

/**
 * A Draft is the state of the form. Its earlier job supplies data and a model that have no name on the cluster.
 * @typedef {object} Draft
 * @property {Values} values
 * @property {{title: string, model: string, dataset: {hash: string, reading?: DatasetSpec_Reading}}} [earlier]
 */

/** This value of the field dataset stands for the data of the draft's earlier job. No dataset can have it as a name. */
export const earlierData = ":earlier";

/**
 * Returns the draft of an account, which is kept until the tab is closed.
 * @param {string} account
 * @returns {Draft}
 */
export const loadDraft = (account) =>
  JSON.parse(sessionStorage.getItem(`draft ${account}`) ?? "null") ?? {
    values: { model: "mlp", dataset: "mnist-small" },
  };

/**
 * @param {string} account
 * @param {Draft | null} draft or null to start afresh
 */
export const saveDraft = (account, draft) => sessionStorage.setItem(`draft ${account}`, JSON.stringify(draft));

/**
 * Returns a draft that describes the same job as the one with this id. It has the common settings, and any other only
 * if that is not the default. Settings that follow from others then still follow when the visitor changes those.
 * @param {string} id
 * @param {Setting[]} settings
 * @param {Dataset[]} datasets
 * @returns {Promise<Draft>}
 */
export async function draftOfJob(id, settings, datasets) {
  const { job } = await call("JobService/GetJob", { id });
  const spec = /** @type {JobSpec} */ (job?.spec);
  const { name, hash = "", reading } = spec.dataset ?? {};
  const alike = datasets.filter((d) => d.content_hash === hash);
  const named = alike.find((d) => d.name === name) ?? alike[0];
  const { budget: _, ...wanted } = valuesIn(spec, settings);
  const modelHash = spec.model?.onnx?.hash ?? spec.model?.pretrained?.hash;
  const chosen = {
    model: modelHash ? `${wanted.model}:${modelHash}` : wanted.model,
    dataset: named?.name ?? earlierData,
  };
  const earlier = { title: job ? titleOf(job) : id, model: chosen.model, dataset: { hash, reading } };

  const isCommon = (/** @type {string} */ name) => name in modelLabels || name in trainingLabels;
  const kept = new Set(Object.keys(wanted).filter(isCommon));
  const valuesKept = () => ({ ...Object.fromEntries([...kept].map((name) => [name, wanted[name]])), ...chosen });
  for (let before = -1; kept.size > before; ) {
    before = kept.size;
    const trial = specOf(valuesKept(), settings, named ? { name: named.name } : earlier.dataset);
    const quote = await call("JobService/QuoteJob", { spec: trial }).catch((error) =>
      isTransient(error) ? Promise.reject(error) : undefined,
    );
    const got = valuesIn(quote?.spec, settings); // Without a quote, every setting is kept.
    for (const name of Object.keys(wanted)) if (got[name] !== wanted[name]) kept.add(name);
  }
  return { values: valuesKept(), earlier };
}
