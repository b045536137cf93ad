// This module turns numbers, amounts of money, times and names into text for people to read.

import { fieldError } from "./api.js";

const piconeroPerXMR = 10n ** 12n;

/**
 * Formats a number as a whole number, with commas between the thousands.
 * @param {number | string} n
 */
export const count = (n) => Number(n).toLocaleString("en-US", { maximumFractionDigits: 0 });

/**
 * Formats a measured number to four significant digits, or from 1,000 up to a billion as a whole number.
 * @param {number} x
 */
export function figure(x) {
  if (Math.abs(x) >= 1e9) return Number(x.toPrecision(4)).toExponential();
  return Math.abs(x) >= 1000 ? count(x) : String(Number(x.toPrecision(4)));
}

/** @param {number} share */
export const percent = (share) => `${(100 * share).toFixed(1)}%`;

/**
 * Formats a probability as a percentage. Only a chance of exactly 0 is shown as 0%.
 * @param {number} p
 */
export const chance = (p) => (p > 0 && p < 1e-5 ? "under 0.001%" : `${Number((100 * p).toPrecision(3))}%`);

/**
 * @param {number} n
 * @param {string} noun
 */
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

/**
 * Adds amounts of money without rounding.
 * @param {(string | bigint)[]} amounts in piconero
 */
export const total = (...amounts) => amounts.map(BigInt).reduce((a, b) => a + b, 0n);

/**
 * Formats an amount as XMR to the last piconero. The amount never goes through a float.
 * @param {string | bigint} piconero
 */
export function exactXMR(piconero) {
  const amount = BigInt(piconero);
  return `${amount / piconeroPerXMR}.${String(amount % piconeroPerXMR).padStart(12, "0")}`.replace(/\.?0+$/, "");
}

/**
 * Formats an amount as XMR to four decimals, or below 1 XMR to four significant digits. It rounds down, unless up is
 * set, which is for an amount that is an upper bound.
 * @param {string | bigint} piconero
 */
export function roundedXMR(piconero, up = false) {
  const step = 10n ** BigInt(Math.min(Math.max(String(piconero).length - 4, 0), 8));
  return exactXMR(((BigInt(piconero) + (up ? step - 1n : 0n)) / step) * step);
}

/**
 * Parses an amount that a visitor typed into a field.
 * @param {string} text in XMR
 * @param {string} [name] the field's name
 * @returns {string} piconero
 */
export function parseAmount(text, name = "amount") {
  const [, whole, fraction = ""] = /^(\d{0,7})(?:\.(\d{1,12}))?$/.exec(text.trim()) ?? [];
  if (!whole && !fraction) throw fieldError(name, "must be XMR with up to 12 decimals after a point, such as 0.25");
  return String(BigInt(whole + fraction.padEnd(12, "0")));
}

/**
 * Returns the name of a cluster's currency, which depends on whether the cluster uses play money.
 * @param {boolean | undefined} play
 */
export const currency = (play) => (play ? "play XMR" : "XMR");

/** @param {number | string} n */
export function bytes(n) {
  const step = Math.min(Math.floor(Math.log10(Math.max(Number(n), 1)) / 3), 4);
  return `${Number((Number(n) / 1000 ** step).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][step]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 90) return `${Math.round(seconds)} s`;
  if (seconds < 90 * 60) return `${Math.round(seconds / 60)} min`;
  return seconds < 48 * 3600 ? `${(seconds / 3600).toFixed(1)} h` : `${Math.round(seconds / 86400)} days`;
}

/** @param {string | undefined} time */
export const when = (time) =>
  time ? new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" }) : "";

/** @param {string | undefined} time */
export const ago = (time) => (time ? `${duration(Math.max(Date.now() - Date.parse(time), 0) / 1000)} ago` : "");

/**
 * Returns the last word of an enum value's name, in lower case.
 * @param {string} name such as JOB_STATE_RUNNING
 */
export const enumWord = (name) => name.slice(name.lastIndexOf("_") + 1).toLowerCase();

/**
 * Returns text with its first letter in upper case.
 * @param {string} text
 */
export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {string} base64 */
export const hex = (base64) => [...atob(base64)].map((c) => c.charCodeAt(0).toString(16).padStart(2, "0")).join("");
