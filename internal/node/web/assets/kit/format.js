const one = 10n ** 12n;

/** @param {number | string} n */
export const count = (n) => Number(n).toLocaleString("en-US", { maximumFractionDigits: 0 });

/** @param {number} x */
export const figure = (x) => (Math.abs(x) >= 1000 ? count(x) : String(Number(x.toPrecision(4))));

/** @param {number} share */
export const percent = (share) => `${(100 * share).toFixed(1)}%`;

/**
 * @param {number} n
 * @param {string} noun
 */
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

/** @param {(string | bigint)[]} amounts in piconero */
export const total = (...amounts) => amounts.map(BigInt).reduce((a, b) => a + b, 0n);

/**
 * Gives XMR to the last piconero. Money never goes through a float.
 * @param {string | bigint} piconero
 */
export function exactly(piconero) {
  const amount = BigInt(piconero);
  return `${amount / one}.${String(amount % one).padStart(12, "0")}`.replace(/\.?0+$/, "");
}

/**
 * Gives XMR to four decimals, or for less than one, to four digits. It rounds down, unless the amount is a bound.
 * @param {string | bigint} piconero
 */
export function roughly(piconero, up = false) {
  const step = 10n ** BigInt(Math.min(Math.max(String(piconero).length - 4, 0), 8));
  return exactly(((BigInt(piconero) + (up ? step - 1n : 0n)) / step) * step);
}

/**
 * @param {string} text in XMR
 * @returns {string} piconero
 */
export function parseAmount(text) {
  const [, whole, fraction = ""] = /^(\d{0,7})(?:\.(\d{1,12}))?$/.exec(text.trim()) ?? [];
  if (!whole && !fraction) throw new Error("amount: must be XMR with up to 12 decimals after a point, such as 0.25");
  return String(BigInt(whole + fraction.padEnd(12, "0")));
}

/** @param {boolean | undefined} play */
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
export const when = (time) => (time ? new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" }) : "");

/** @param {string | undefined} time */
export const ago = (time) => (time ? `${duration(Math.max(Date.now() - Date.parse(time), 0) / 1000)} ago` : "");

/** @param {string} name such as JOB_STATE_RUNNING */
export const word = (name) => name.slice(name.lastIndexOf("_") + 1).toLowerCase();

/** @param {string} text */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {string} base64 */
export const hex = (base64) => [...atob(base64)].map((c) => c.charCodeAt(0).toString(16).padStart(2, "0")).join("");
