// @ts-check
// Numbers and times as people read them.

const WHOLE = new Intl.NumberFormat("en");
const ROUNDED = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const TENTHS = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const PERCENT = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 2 });
const CLOCK = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });
const MOMENT = new Intl.DateTimeFormat("en", { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" });

/** @param {number} value */
export const count = (value) => WHOLE.format(value);

/** @param {number} value */
export const rounded = (value) => ROUNDED.format(value);

/** @param {number} value So many a second. Any traffic at all shows as more than 0. */
export function rate(value) {
  if (value > 0 && value < 0.05) return "<0.1";
  return value < 100 ? TENTHS.format(value) : rounded(value);
}

/** @param {number} share From 0 to 1. */
export const percent = (share) => PERCENT.format(share);

/** @param {number} milliseconds Since the Unix epoch. */
export const clock = (milliseconds) => CLOCK.format(milliseconds);

/** @param {string | null} time */
export const moment = (time) => (time ? MOMENT.format(new Date(time)) : "–");

/**
 * @param {number} number
 * @param {string} noun
 */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const seconds = Math.ceil(milliseconds / 1000);
  const [minutes, hours, days] = [Math.floor(seconds / 60), Math.floor(seconds / 3600), Math.floor(seconds / 86_400)];
  if (days > 0) return `${days} d ${hours % 24} h`;
  if (hours > 0) return `${hours} h ${minutes % 60} min`;
  return minutes > 0 ? `${minutes} min ${seconds % 60} s` : `${seconds} s`;
}

/** @param {number} size */
export function bytes(size) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return `${TENTHS.format(size / 1024 ** power)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

/** @param {string} name Such as `queue_full`. */
export const words = (name) => name.replaceAll("_", " ");

/** @param {number[]} values */
export const sum = (values) => values.reduce((total, value) => total + value, 0);
