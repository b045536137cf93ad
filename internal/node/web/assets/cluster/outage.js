// This module says when the coordinator that serves the page does not answer, and links to the others' pages.

import { call } from "../kit/api.js";
import { h, pageElement, show } from "../kit/dom.js";

/** @type {Map<string, string>} the URL of each other coordinator's page, by the coordinator's name */
const otherPages = new Map();
let learntAt = -Infinity;
let isWatching = false;

/** Learns where the other coordinators' pages are, while this coordinator can still tell. It asks once a minute. */
export async function learnOtherPages() {
  if (performance.now() - learntAt < 60_000) return;
  learntAt = performance.now();
  const cluster = await call("ClusterService/GetCluster", { without_peers: true }).catch(() => undefined);
  if (!cluster) learntAt = -Infinity;
  for (const { id, dashboard, reachable } of cluster?.coordinators ?? []) {
    const isOther =
      /^https?:/.test(dashboard) && URL.canParse(dashboard) && new URL(dashboard).origin !== location.origin;
    if (reachable && isOther) otherPages.set(id, dashboard);
    else otherPages.delete(id);
  }
}

/** Shows the banner for as long as the page's own coordinator does not answer. */
export async function watchOutage() {
  if (isWatching) return;
  isWatching = true;
  while (!(await fetch("/healthz").catch(() => undefined))?.ok) {
    const links = [...otherPages].map(([id, url], i) => [
      i > 0 && ", ",
      h("a", { href: `${url}/${location.hash}` }, id),
    ]);
    show(
      pageElement("#outage"),
      "This page's coordinator does not answer, so the page is not up to date. It keeps trying.",
      links.length > 0 && [" The same page is at ", links, "."],
    );
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
  show(pageElement("#outage"));
  isWatching = false;
}
