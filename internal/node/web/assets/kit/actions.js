// This module has the forms and buttons that change something. Each shows that it is busy, acts once however often it
// is pressed, and keeps its error in view until the visitor acts again.

/** @import { Attributes, Child } from "./dom.js" */
import { ApiError, isTransient, messageOf, requestId } from "./api.js";
import { h, pageElement, show } from "./dom.js";
import { capitalize } from "./format.js";
import { footnote, notice, showFieldError, valuesOf } from "./parts.js";

/**
 * Shows an error in a banner that stays until it is dismissed, or until the visitor leaves the page or acts again.
 * Without an error, it removes the banner.
 * @param {unknown} [error]
 */
export function showFailure(error) {
  const dismiss = h("button", { type: "button", onclick: () => showFailure() }, "Dismiss");
  show(pageElement("#failure"), Boolean(error) && [h("span", "", capitalize(messageOf(error))), dismiss]);
}

/**
 * Returns a button that calls act, after asking the question if there is one. The button may be drawn again by show
 * while act runs. An error that act throws goes to showFailure.
 * @param {Child} label
 * @param {() => Promise<unknown>} act
 * @param {Attributes & {question?: string}} [attributes]
 */
export function actionButton(label, act, { question, ...attributes } = {}) {
  const onclick = async (/** @type {Event} */ event) => {
    const button = /** @type {HTMLElement} */ (event.currentTarget);
    const isSecondClick = event instanceof MouseEvent && event.detail > 1;
    if (button.ariaBusy || isSecondClick || (question && !confirm(question))) return;
    button.ariaBusy = "true";
    showFailure();
    await act().catch(showFailure);
    button.ariaBusy = null;
  };
  return h("button", { type: "button", ...attributes, onclick }, label);
}

/**
 * An Offer is what a form would spend on the values that it has now.
 * @typedef {object} Offer
 * @property {string} label the words on the button, which must name the sum, as in "Top up 0.5 XMR"
 * @property {Child} [details] what is shown above the button
 * @property {string} [question] a question that the visitor must confirm
 * @property {(request_id: string) => Promise<string | undefined>} pay spends the sum, and returns what to say then
 */

/**
 * Returns the request id for a form's next attempt. The id stays the same until settle is called, whatever becomes of
 * the form's values or of the price, and even if the page is loaded again. The cluster acts once on an id, so nothing
 * more can be spent until the visitor knows what became of an attempt whose reply was lost.
 * @param {string} form a text that differs between any two forms
 */
function attemptOf(form) {
  const key = `attempt ${form}`;
  const earlier = sessionStorage.getItem(key);
  const id = earlier ?? requestId();
  sessionStorage.setItem(key, id);
  return { id, isRepeat: earlier !== null, settle: () => sessionStorage.removeItem(key) };
}

/**
 * Says what a failed attempt shows about its request id. The id is "spent" if an earlier attempt has taken effect and
 * the cluster cannot give that attempt's reply, "unused" if no attempt has, and otherwise "unknown".
 * @param {unknown} error
 * @param {boolean} isRepeat whether an earlier attempt had the id
 * @returns {"spent" | "unused" | "unknown"}
 */
export function fateOfId(error, isRepeat) {
  if (!(error instanceof ApiError) || isTransient(error) || ["internal", "unknown"].includes(error.code))
    return "unknown";
  if (error.code === "already_exists" && error.message.startsWith("request_id:")) return "spent";
  // The job that an earlier attempt made may have been removed since, and a repeat would then be refused for ever.
  return !isRepeat || error.code === "not_found" ? "unused" : "unknown";
}

const lostReply =
  "The reply was lost, so this may have gone through. Press the button again to find out: it never happens twice.";
const wentThrough =
  "Your earlier attempt, whose reply was lost, did go through, so nothing was done now. " +
  "Press the button again only if you want this as well.";
const repeated = "This repeated an attempt whose reply was lost. The two have taken effect once in all.";

/**
 * Returns a form that spends money. After each change the form asks for an offer, and its button pays only the offer
 * that it shows. Enter in a field moves to the button, and never pays. Once an offer is paid there is no other until
 * the visitor changes a field.
 * @param {object} config
 * @param {string} config.label the words on the button while there is no offer
 * @param {(values: Record<string, string>) => Promise<Offer | string>} config.offer returns the offer, or a sentence
 *   that says why there is none, which may be empty. An error that it throws is shown beside its field.
 * @param {(checkout: HTMLElement) => Child} config.layout returns the form's content. checkout holds the offer's
 *   details, the button and the outcome.
 * @returns {{element: HTMLFormElement, refresh: () => Promise<void>}} refresh withdraws the offer and asks for another
 */
export function spendingForm({ label, offer, layout }) {
  const details = h("div", { class: "stack", "aria-live": "polite" });
  const outcome = h("div", { class: "stack", role: "status" });
  const button = h("button", { type: "button", class: "primary spend", "aria-disabled": "true" }, label);
  const checkout = h("div", "stack", details, h("div", "row", button), outcome);
  const element = h("form", { class: "stack", novalidate: true }, layout(checkout));
  /** @type {{offer: Offer, values: string} | undefined} */
  let shown;
  let changes = 0; // Changes are counted, so that a slow reply cannot bring back the offer for older values.
  let timer = 0;

  /** @param {typeof shown} next */
  const setShown = (next) => {
    shown = next;
    button.textContent = next?.offer.label ?? label;
    button.ariaDisabled = String(!next);
    details.classList.remove("stale");
  };
  const withdraw = () => {
    clearTimeout(timer);
    setShown(undefined);
    details.classList.add("stale");
    return ++changes;
  };
  const refresh = async () => {
    const [change, values] = [withdraw(), valuesOf(element)];
    try {
      const reply = await offer(values);
      if (change !== changes) return;
      showFieldError(element);
      setShown(typeof reply === "string" ? undefined : { offer: reply, values: JSON.stringify(values) });
      show(details, typeof reply === "string" ? reply && h("p", "soft", reply) : reply.details);
    } catch (error) {
      if (change !== changes) return;
      setShown(undefined);
      show(details, notice(showFieldError(element, error), "bad") || h("p", "soft", "Mend the marked field first."));
      if (isTransient(error)) timer = setTimeout(() => element.isConnected && refresh(), 1000);
    }
  };
  /** @param {unknown} error */
  const showRefusal = (error) => {
    if (!element.isConnected) return showFailure(`${label}: ${messageOf(error)}`); // The visitor has left the page.
    showFieldError(element, error);
    show(outcome, notice(messageOf(error), "bad"), isTransient(error) && footnote(lostReply));
    outcome.scrollIntoView({ block: "nearest" });
  };

  button.onclick = async (event) => {
    if (element.ariaBusy || event.detail > 1) return;
    if (!shown) return /** @type {HTMLElement | null} */ (element.querySelector("[aria-invalid=true]"))?.focus();
    if (shown.values !== JSON.stringify(valuesOf(element))) return refresh(); // A script has changed a field.
    const { offer } = shown;
    if (offer.question && !confirm(offer.question)) return;
    const { id, isRepeat, settle } = attemptOf(`${location.hash} ${label}`);
    element.ariaBusy = button.ariaBusy = "true";
    show(outcome);
    try {
      const said = await offer.pay(id);
      settle();
      withdraw();
      show(details);
      show(outcome, said && footnote(said), isRepeat && footnote(repeated));
    } catch (error) {
      const fate = fateOfId(error, isRepeat);
      if (fate !== "unknown") settle();
      showRefusal(fate === "spent" ? new Error(wentThrough) : error);
    }
    element.ariaBusy = button.ariaBusy = null;
  };
  element.addEventListener("input", ({ target }) => {
    withdraw();
    timer = setTimeout(() => element.isConnected && refresh(), target instanceof HTMLSelectElement ? 0 : 250);
  });
  element.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.defaultPrevented) return;
    const inField = event.target instanceof HTMLInputElement && event.target.type !== "file";
    if (inField || (event.repeat && event.target === button)) event.preventDefault(); // A held key must not pay.
    if (inField) button.focus();
  });
  element.onsubmit = (event) => event.preventDefault();
  return { element, refresh };
}
