import { h } from "../kit/dom.js";

/** The pad is a square with this many pixels a side. */
const side = 280;

/** @param {HTMLCanvasElement} canvas */
const contextOf = (canvas) => /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));

/**
 * Renders strokes in the way that MNIST shows its digits: white on black, scaled to fit five sevenths of the image, and
 * centred on their centre of mass.
 * @param {[number, number][][]} strokes
 * @returns {Promise<Blob | null>} a PNG file
 */
function asDigit(strokes) {
  const [xs, ys] = [0, 1].map((axis) => strokes.flat().map((p) => p[axis]));
  const [pen, canvas] = [25, h("canvas", { width: side, height: side })];
  const scale =
    ((5 * side) / 7 - pen) / Math.max(Math.max(...xs) - Math.min(...xs), Math.max(...ys) - Math.min(...ys), 20);
  const pieces = strokes
    .flatMap((s) => s.map((p, i) => ({ p, q: s[Math.max(i - 1, 0)] })))
    .map(({ p, q }) => ({ p, q, mass: Math.hypot(p[0] - q[0], p[1] - q[1]) + 0.01 }));
  const centre = [0, 1].map(
    (axis) =>
      pieces.reduce((sum, { p, q, mass }) => sum + (mass * (p[axis] + q[axis])) / 2, 0) /
      pieces.reduce((sum, { mass }) => sum + mass, 0),
  );
  draw(
    canvas,
    strokes.map((s) => s.map(([x, y]) => [side / 2 + scale * (x - centre[0]), side / 2 + scale * (y - centre[1])])),
    pen,
  );
  return new Promise((resolve) => canvas.toBlob(resolve));
}

/**
 * Clears a canvas to black, and draws strokes on it in white.
 * @param {HTMLCanvasElement} canvas
 * @param {[number, number][][]} strokes
 * @param {number} lineWidth
 */
function draw(canvas, strokes, lineWidth) {
  const c = Object.assign(contextOf(canvas), {
    fillStyle: "#000",
    strokeStyle: "#fff",
    lineWidth,
    lineCap: "round",
    lineJoin: "round",
  });
  c.fillRect(0, 0, side, side);
  c.beginPath();
  for (const stroke of strokes) {
    c.moveTo(...stroke[0]);
    for (const point of stroke) c.lineTo(...point);
  }
  c.stroke();
}

/**
 * Returns a pad on which the visitor can draw with a pointer, with a button and a function that clear the pad.
 * @param {(image: Blob | null) => void} drawn is called after each stroke, and with null when the pad is cleared
 */
export function pad(drawn) {
  /** @type {[number, number][][]} */
  let strokes = [];
  const canvas = h("canvas", {
    width: side,
    height: side,
    role: "img",
    "aria-label": "A pad to draw on. With a keyboard, choose an image file instead.",
  });
  const extend = (/** @type {PointerEvent} */ event) => {
    if (!canvas.hasPointerCapture(event.pointerId)) return;
    strokes.at(-1)?.push([(event.offsetX * side) / canvas.clientWidth, (event.offsetY * side) / canvas.clientHeight]);
    draw(canvas, strokes, 18);
  };
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    strokes.push([]);
    extend(event);
  };
  canvas.onpointermove = extend;
  canvas.onpointerup = async () => strokes.length > 0 && drawn(await asDigit(strokes));
  const clear = () => {
    strokes = [];
    draw(canvas, strokes, 18);
    drawn(null);
  };
  return { element: h("div", "copy", canvas, h("button", { type: "button", onclick: clear }, "Clear")), clear };
}
