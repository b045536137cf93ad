/** @import { Incident, Job, ListRoundsResponse } from "../api" */
import { legend } from "../kit/charts.js";
import { h, svg } from "../kit/dom.js";
import { count } from "../kit/format.js";

const [pitch, gutter, axis, mostCells] = [13, 26, 20, 4000];

/**
 * Returns how many rounds fit.
 * @param {number} width
 * @param {number} slots
 */
export const columns = (width, slots) => Math.max(Math.min(Math.floor((width - gutter) / pitch), Math.floor(mostCells / slots)), 1);

/**
 * Draws slots by rounds. Where a cheat was caught is marked, though the cell is of the work that was done again.
 * @param {Job} job
 * @param {ListRoundsResponse} list
 * @param {Incident[]} incidents
 */
export function grid(job, { rounds, workers, names }, incidents) {
  if (rounds.length === 0) return h("p", "soft", "No round has been finished yet.");
  const slots = rounds[0].workers.length;
  const caught = new Set(incidents.flatMap(({ task }) => (task?.split === "SPLIT_TRAIN" ? [`${task.round}/${task.index}`] : [])));
  let dots = "";
  const cells = rounds.flatMap((r, x) => {
    const [kept, audited] = [new Set(r.kept), new Set(r.audited)];
    return r.workers.map((place, y) => {
      const [id, here] = [workers[place], caught.has(`${r.round}/${y}`)];
      const guilty = job.convicted.includes(id);
      const story = [
        names[id] || id.slice(0, 8),
        guilty && "since convicted",
        kept.has(y) ? "kept" : "left out",
        audited.has(y) && "audited",
        here && "a cheat was caught here",
      ];
      if (audited.has(y)) dots += `M${gutter + x * pitch + 3.5} ${y * pitch + 5.5}a2 2 0 1 0 4 0a2 2 0 1 0-4 0`;
      return svg(
        "rect",
        { class: here || guilty ? "convicted" : kept.has(y) ? "kept" : "left-out", x: gutter + x * pitch, y: y * pitch, width: 11, height: 11, rx: 2.5 },
        svg("title", {}, `Round ${count(r.round)}, slot ${y}: ${story.filter(Boolean).join(", ")}`),
      );
    });
  });
  const labels = [
    ...rounds.map((r, x) => r.round % 10 === 0 && x + 2 < rounds.length && svg("text", { x: gutter + x * pitch, y: slots * pitch + 13 }, count(r.round))),
    ...rounds[0].workers.map((_, y) => (slots <= 12 || y % 4 === 0) && svg("text", { x: gutter - 6, y: y * pitch + 9.5, "text-anchor": "end" }, y)),
  ];
  const summary = `${slots} slots in rounds ${rounds[0].round} to ${rounds[rounds.length - 1].round}, with ${rounds.flatMap((r) => r.audited).length} audits`;
  return [
    h(
      "div",
      "scroll",
      svg(
        "svg",
        { class: "grid", role: "img", "aria-label": summary, width: gutter + rounds.length * pitch, height: slots * pitch + axis },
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
