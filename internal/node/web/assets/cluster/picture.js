// This module turns over a picture whose ground is unlike that of the training images, such as dark ink on white paper
// for a model that has seen only light strokes on black.

/** @import { Preview } from "./widgets.js" */
import { h } from "../kit/dom.js";

/**
 * Returns the median grey level, from 0 to 255, of the pixels along a picture's edges.
 * @param {number[]} levels
 * @param {number} width
 */
export function groundOf(levels, width) {
  const isEdge = (/** @type {number} */ i) => i < width || i >= levels.length - width || (i + 1) % width < 2;
  const edge = levels.filter((_, i) => isEdge(i)).sort((a, b) => a - b);
  return edge[edge.length >> 1];
}

/**
 * Returns a picture's levels turned over, if every training image has a dark ground and the picture a light one, or the
 * reverse. The ground becomes black or white, and the strongest ink the opposite. Otherwise it returns undefined.
 * @param {number[]} levels
 * @param {number} width
 * @param {number[]} trainingGrounds
 */
export function turnedOver(levels, width, trainingGrounds) {
  const toDark = trainingGrounds.every((level) => level < 32);
  if (!toDark && !trainingGrounds.every((level) => level > 223)) return undefined;
  const light = toDark ? levels : levels.map((level) => 255 - level);
  const [ground, ink] = [groundOf(light, width), Math.min(...light)];
  if (ground < 128 || ground - ink < 32) return undefined;
  const dark = light.map((level) => Math.round((255 * Math.max(ground - level, 0)) / (ground - ink)));
  return toDark ? dark : dark.map((level) => 255 - level);
}

/** @param {string} url a grey image, as a data URL */
async function decode(url) {
  const image = h("img", { src: url });
  await image.decode();
  const canvas = h("canvas", { width: image.naturalWidth, height: image.naturalHeight });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.drawImage(image, 0, 0);
  const pixels = context.getImageData(0, 0, canvas.width, canvas.height);
  return { canvas, context, pixels, levels: [...pixels.data.filter((_, i) => i % 4 === 0)] };
}

/**
 * Returns a PNG file of a picture that is turned over to suit the training images, or null if it suits them already.
 * @param {string} seen the picture as the model saw it, as a data URL
 * @param {Preview} preview
 * @returns {Promise<Blob | null>}
 */
export async function suitedPicture(seen, { shape, samples }) {
  const { canvas, context, pixels, levels } = await decode(seen);
  if (shape[0] !== 1 || canvas.width !== shape[2]) return null; // A larger picture is shown only as a thumbnail.
  const training = await Promise.all(samples.map((s) => decode(s.image)));
  const grounds = training.map((image) => groundOf(image.levels, canvas.width));
  const turned = turnedOver(levels, canvas.width, grounds);
  if (!turned) return null;
  for (const [i, level] of turned.entries()) pixels.data.set([level, level, level, 255], 4 * i);
  context.putImageData(pixels, 0, 0);
  return new Promise((resolve) => canvas.toBlob(resolve));
}
