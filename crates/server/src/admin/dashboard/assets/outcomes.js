// @ts-check
// The four things that can happen to a request, named and coloured alike everywhere.

/** @import { Traffic } from "./types.js" */
import { sum } from "./format.js";

export const OUTCOMES = /** @type {const} */ ([
  { name: "allowed", label: "Allowed", tone: "good", isLine: false },
  { name: "delayed", label: "Delayed", tone: "warning", isLine: false },
  { name: "refused", label: "Refused", tone: "bad", isLine: false },
  // These requests passed, so they are among the others already.
  { name: "shadow_refused", label: "Shadow-refused", tone: "shadow", isLine: true },
]);

const RECENT_SECONDS = 5;

/** @param {Traffic} traffic */
export function seriesOf(traffic) {
  return OUTCOMES.map((outcome) => ({ ...outcome, values: traffic.per_second[outcome.name] }));
}

/**
 * The mean of the last few seconds, which is steadier to read than the last alone.
 * @param {(number | null)[]} values
 */
export function lately(values) {
  const known = values.slice(-RECENT_SECONDS).filter((value) => value !== null);
  return sum(known) / Math.max(1, known.length);
}
