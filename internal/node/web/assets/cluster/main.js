// The dashboard: signing in, and which page goes with which address.

/** @import { Page, Session } from "./widgets.js" */
import { ask, keepFresh, messageOf, Refusal } from "../kit/api.js";
import { h, part } from "../kit/dom.js";
import { aside, brand, field, form, notice, themeButton } from "../kit/parts.js";
import { jobPage } from "./job.js";
import { moneyPage } from "./money.js";
import { newJobPage } from "./new.js";
import { jobsPage, overviewPage } from "./overview.js";
import { testPage } from "./test.js";
import { workerPage, workersPage } from "./workers.js";

/** @type {[RegExp, string, (page: Page) => Promise<unknown>][]} an address, the tab that it is under, and its page */
const routes = [
  [/^$/, "", overviewPage],
  [/^jobs$/, "jobs", jobsPage],
  [/^new$/, "new", newJobPage],
  [/^jobs\/(\w+)$/, "jobs", jobPage],
  [/^jobs\/(\w+)\/test$/, "jobs", testPage],
  [/^workers$/, "workers", workersPage],
  [/^workers\/(\w+)$/, "workers", workerPage],
  [/^money$/, "money", moneyPage],
];
const tabs = { "": "Overview", jobs: "Jobs", new: "New job", workers: "Workers", money: "Money" };

/** @type {Session} */
let session;
let leaving = new AbortController();

/** @param {Session} next */
function enter(next) {
  session = next;
  visit();
}

function signIn() {
  document.title = "Sign in · Assay";
  return h(
    "section",
    "card narrow",
    h("h1", "", "Sign in"),
    h("p", "soft", "Train on machines that nobody has to trust."),
    form(
      async ({ token }) => void enter(await ask("session", { method: "POST", body: JSON.stringify({ token }) })),
      field("token", "Token", { type: "password", autocomplete: "current-password" }),
      h("button", "primary", "Sign in"),
    ),
    aside("You got one with your account, and ", h("code", "", "assay token create"), " makes another. A session lasts 12 hours."),
  );
}

/** @param {string | undefined} current */
function showHeader(current) {
  const signOut = () =>
    ask("session", { method: "DELETE" }).then(enter, (error) => {
      part("#trouble").textContent = `Not signed out: ${messageOf(error)}.`;
    });
  const links = Object.entries(tabs).map(([tab, label]) => h("a", { href: `#/${tab}`, "aria-current": tab === current && "page" }, label));
  part("header").replaceChildren(
    brand(),
    session.account && h("nav", "", links),
    h(
      "div",
      "row end",
      h("span", "soft small", session.secured ? session.account : "Local cluster"),
      themeButton(),
      session.secured && session.account && h("button", { class: "quiet", onclick: signOut }, "Sign out"),
    ),
  );
}

async function visit() {
  leaving.abort();
  leaving = new AbortController();
  const [signal, path, root] = [leaving.signal, location.hash.replace(/^#\/?/, ""), h("div", "stack")];
  const [pattern, tab, page] = routes.find(([pattern]) => pattern.test(path)) ?? [];
  showHeader(tab);
  part("main").replaceChildren(session.account ? root : signIn());
  (document.getElementById("token") ?? part("main")).focus({ preventScroll: true });
  scrollTo(0, 0);
  if (!session.account) return;
  document.title = `${Reflect.get(tabs, tab ?? "")} · Assay`;
  try {
    if (!page) throw new Error("there is no such page");
    await page({ root, signal, session, id: pattern?.exec(path)?.[1] ?? "" });
  } catch (error) {
    if (signal.aborted) return;
    if (error instanceof Refusal && error.code === "unauthenticated") enter({ ...session, account: "" });
    else root.replaceChildren(notice(messageOf(error), "bad"), h("a", { href: "#/" }, "Back to the overview"));
    if (!(error instanceof Refusal) && page) throw error;
  }
}

keepFresh(new AbortController().signal, 1000, async () => {
  enter(await ask("session"));
  addEventListener("hashchange", visit);
  return false;
});
