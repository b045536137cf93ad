/** @import { GetJobHistoryResponse, Job, ListRoundsResponse } from "../api" */
import { legend } from "../kit/charts.js";
import { h, svg } from "../kit/dom.js";
import { count } from "../kit/format.js";

// These lengths are in pixels.
const pitch = 13; // The distance from one cell to the next.
const gutter = 26; // The width of the slots' labels.
const axis = 20; // The height of the rounds' labels.

const maxCells = 2000;

/**
 * Returns how many rounds fit in a grid that is width pixels wide and has a row for each slot.
 * @param {number} width
 * @param {number} slots
 */
export const columns = (width, slots) =>
  Math.max(Math.min(Math.floor((width - gutter) / pitch), Math.floor(maxCells / slots)), 1);

/**
 * Draws a grid with a column for each round and a row for each slot. A cell in which a peer was caught cheating is
 * marked, although the cell otherwise describes the task as it was done again.
 * @param {Job} job
 * @param {ListRoundsResponse} list
 * @param {GetJobHistoryResponse} history
 */
export function grid(job, { rounds, workers, names }, history) {
  if (rounds.length === 0) return h("p", "soft", "No round has been finished yet.");
  const slots = rounds[0].workers.length;
  const incidents = history.incidents.filter((i) => i.task?.split === "SPLIT_TRAIN");
  const nameOf = (/** @type {string} */ id) => names[id] || history.names[id] || id.slice(0, 8);
  let dots = "";
  const cells = rounds.flatMap((r, x) => {
    const [kept, audited] = [new Set(r.kept), new Set(r.audited)];
    return r.workers.map((place, y) => {
      const here = incidents.filter((i) => i.task?.round === r.round && i.task.index === y);
      const [id, caughtHere] = [workers[place], here.some((i) => !i.dismissed)];
      const convicted = job.convicted.includes(id);
      const tooltip = [
        ...here.map(
          (i) => `${nameOf(i.peer_id)} was ${i.dismissed ? "shut out, without a conviction" : "caught cheating"}`,
        ),
        `${here.some((i) => i.peer_id !== id) ? "the task that stands is by" : "by"} ${nameOf(id)}`,
        convicted && here.every((i) => i.peer_id !== id) && "since convicted",
        kept.has(y) ? "kept" : "left out",
        audited.has(y) && "audited",
      ];
      if (audited.has(y)) dots += `M${gutter + x * pitch + 3.5} ${y * pitch + 5.5}a2 2 0 1 0 4 0a2 2 0 1 0-4 0`;
      return svg(
        "rect",
        {
          class: caughtHere || convicted ? "convicted" : kept.has(y) ? "kept" : "left-out",
          x: gutter + x * pitch,
          y: y * pitch,
          width: 11,
          height: 11,
          rx: 2.5,
        },
        svg("title", {}, `Round ${count(r.round)}, slot ${y}: ${tooltip.filter(Boolean).join(", ")}`),
      );
    });
  });
  const labels = [
    ...rounds.map(
      (r, x) =>
        r.round % 10 === 0 &&
        x + 2 < rounds.length &&
        svg("text", { x: gutter + x * pitch, y: slots * pitch + 13 }, count(r.round)),
    ),
    ...rounds[0].workers.map(
      (_, y) =>
        (slots <= 12 || y % 4 === 0) && svg("text", { x: gutter - 6, y: y * pitch + 9.5, "text-anchor": "end" }, y),
    ),
  ];
  const audits = rounds.flatMap((r) => r.audited).length;
  const span = `rounds ${rounds[0].round} to ${rounds[rounds.length - 1].round}`;
  const summary = `${slots} slots in ${span}, with ${audits} audits`;
  return [
    h(
      "div",
      { class: "scroll", tabindex: 0 },
      svg(
        "svg",
        {
          class: "grid",
          role: "img",
          "aria-label": summary,
          width: gutter + rounds.length * pitch,
          height: slots * pitch + axis,
        },
        svg("g", {}, cells),
        svg("path", { class: "audited", d: dots, "pointer-events": "none" }),
        svg("g", {}, labels),
      ),
    ),
    legend([
      ["kept", "Kept by the rule"],
      ["left-out", "Left out"],
      ["audited", "Audited"],
      ["convicted", "Convicted"],
    ]),
  ];
}
