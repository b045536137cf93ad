// This is the dashboard's entry point. It signs the visitor in, and shows the page that the URL's fragment names.

/** @import { Page, Session } from "./widgets.js" */
import { actionButton, showFailure } from "../kit/actions.js";
import { ApiError, fetchJSON, isTransient, messageOf, pinSession, poll } from "../kit/api.js";
import { h, pageElement } from "../kit/dom.js";
import { brand, field, footnote, form, notice, themeButton } from "../kit/parts.js";
import { chatPage } from "./chat.js";
import { comparePage } from "./compare.js";
import { dataPage, datasetPage, modelPage } from "./data.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { machinesPage } from "./machines.js";
import { moneyPage } from "./money.js";
import { newJobPage } from "./new.js";
import { operatorPage } from "./operator.js";
import { learnOtherPages, watchOutage } from "./outage.js";
import { overviewPage } from "./overview.js";
import { testPage } from "./test.js";
import { workerPage, workersPage } from "./workers.js";

/**
 * Each route has a pattern for the URL's fragment, the tab that is highlighted, and the function that shows the page.
 * @type {[RegExp, string, (page: Page) => Promise<unknown>][]}
 */
const routes = [
  [/^$/, "", overviewPage],
  [/^jobs$/, "jobs", jobsPage],
  [/^new$/, "new", newJobPage],
  [/^jobs\/(\w+)$/, "jobs", jobPage],
  [/^jobs\/(\w+)\/test$/, "jobs", testPage],
  [/^jobs\/(\w+)\/chat$/, "jobs", chatPage],
  [/^compare$/, "jobs", comparePage],
  [/^data$/, "data", dataPage],
  [/^datasets\/([\w.-]+)$/, "data", datasetPage],
  [/^models\/(\w+)$/, "data", modelPage],
  [/^workers$/, "workers", workersPage],
  [/^workers\/(\w+)$/, "workers", workerPage],
  [/^money$/, "money", moneyPage],
  [/^machines$/, "machines", machinesPage],
  [/^operator$/, "operator", operatorPage],
  [/^operator\/(fees)$/, "operator", moneyPage],
];
const tabs = { "": "Overview", jobs: "Jobs", new: "New job", data: "Data", workers: "Workers", money: "Money" };
Object.assign(tabs, { machines: "Machines", operator: "Operator" });

/** @type {Session} */
let session;
/** This controller is aborted when the visitor leaves the current page, which ends that page's polling. */
let leaving = new AbortController();

/** @param {Session} next */
function setSession(next) {
  session = next;
  pinSession(next.id);
  if (next.id && next.account) localStorage.setItem("signed-in", "yes");
  showPage();
}

/** Asks who is signed in, since a session may end at any time, and all tabs share it. It shows any change. */
async function checkSession() {
  const asked = session;
  /** @type {Session} */
  const next = await fetchJSON("session").catch(() => asked); // The page's own requests report an outage.
  if (asked !== session || (next.id === asked.id && next.account === asked.account)) return;
  setSession(next);
  if (next.account && asked.account && next.account !== asked.account)
    showFailure(`another tab has signed in as ${next.account}, so this page no longer shows ${asked.account}.`);
}

function signInCard() {
  document.title = "Sign in · Assay";
  return h(
    "section",
    "card narrow",
    h("h1", "", "Sign in"),
    h("p", "soft", "Train on machines that nobody has to trust."),
    localStorage.getItem("signed-in") &&
      notice("Your session has ended, because its time ran out or its token was revoked. Your jobs go on."),
    form(
      async ({ token }) =>
        void setSession(await fetchJSON("session", { method: "POST", body: JSON.stringify({ token }) })),
      field("token", "Token", { type: "password", autocomplete: "current-password" }),
      h("button", "primary", "Sign in"),
    ),
    footnote(
      "You got one with your account, and ",
      h("code", "", "assay token create"),
      " makes another. A session lasts 12 hours.",
    ),
  );
}

/** @param {string | undefined} current the tab to highlight */
function showHeader(current) {
  const signOut = async () => {
    /** @type {Session} */
    const next = await fetchJSON("session", { method: "DELETE" }).catch((error) => {
      throw new Error(`you are not signed out: ${messageOf(error)}.`);
    });
    localStorage.removeItem("signed-in");
    setSession(next);
  };
  const shownTabs = session.account
    ? Object.entries(tabs).filter(([tab]) => tab !== "operator" || session.admin)
    : Object.entries({ "": "Sign in", machines: "Machines" });
  const links = shownTabs.map(([tab, label]) =>
    h("a", { href: `#/${tab}`, "aria-current": tab === current && "page" }, label),
  );
  pageElement("header").replaceChildren(
    brand(),
    h("nav", "", links),
    h(
      "div",
      "row end",
      h("span", "soft small", session.secured ? session.account : "Local cluster"),
      themeButton(),
      session.secured && session.account && actionButton("Sign out", signOut, { class: "quiet" }),
    ),
  );
}

/** Shows the page that the URL's fragment names, or the form to sign in if nobody is signed in. */
async function showPage() {
  leaving.abort();
  leaving = new AbortController();
  const { signal } = leaving;
  const [, path, search] = /^#?\/?([^?]*)(.*)$/.exec(location.hash) ?? [];
  const root = h("div", "stack");
  const [pattern, tab, page] = routes.find(([pattern]) => pattern.test(path)) ?? [];
  showHeader(tab);
  showFailure();
  pageElement("#trouble").textContent = "";
  const maySee = session.account || page === machinesPage;
  pageElement("main").replaceChildren(maySee ? root : signInCard());
  (document.getElementById("token") ?? pageElement("main")).focus({ preventScroll: true });
  scrollTo(0, 0);
  if (!maySee) return;
  document.title = `${Reflect.get(tabs, tab ?? "")} · Assay`;
  try {
    if (!page) throw new Error("there is no such page");
    if (session.account) learnOtherPages();
    const [id, query] = [pattern?.exec(path)?.[1] ?? "", new URLSearchParams(search)];
    await page({ root, signal, session, id, query, reopen: () => signal.aborted || showPage() });
  } catch (error) {
    if (signal.aborted) return;
    root.replaceChildren(notice(messageOf(error), "bad"), h("a", { href: "#/" }, "Back to the overview"));
    if (isTransient(error)) setTimeout(() => signal.aborted || showPage(), 2000);
    if (!(error instanceof ApiError) && page) throw error;
  }
}

addEventListener("unreachable", watchOutage);
setInterval(() => session?.account && !document.hidden && learnOtherPages(), 20_000);
// The first request is repeated until the coordinator answers.
poll(new AbortController().signal, 1000, async () => {
  setSession(await fetchJSON("session"));
  addEventListener("hashchange", showPage);
  addEventListener("signedout", checkSession);
  addEventListener("visibilitychange", () => document.hidden || checkSession());
  return false;
});
