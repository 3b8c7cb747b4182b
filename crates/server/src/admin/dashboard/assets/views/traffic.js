// @ts-check
// Traffic as tiles and a chart, for the whole node or for one limit.

/** @import { Chart } from "../chart.js" */
/** @import { Traffic } from "../types.js" */
import { legend } from "../chart.js";
import { h } from "../dom.js";
import { count, rate } from "../format.js";
import { lately, seriesOf } from "../outcomes.js";
import { card, empty } from "../parts.js";

/** @param {Traffic} traffic */
export function tiles(traffic) {
  const tile = seriesOf(traffic).map((series) =>
    h(
      "div.card.tile",
      { "data-outcome": series.name },
      legend(series),
      h("div.figure", {}, rate(lately(series.values)), h("span.quiet", {}, " /s")),
      h("span.quiet", {}, `${count(traffic.total[series.name])} in all`),
    ),
  );
  return h("div.tiles", {}, tile);
}

/**
 * @param {Chart} chart
 * @param {number[]} times
 * @param {Traffic} traffic
 */
export function trafficCard(chart, times, traffic) {
  const isUnused = Object.values(traffic.total).every((total) => total === 0);
  const content = isUnused
    ? empty(
        "No requests yet",
        "Send one through the gateway or the decision service, and it shows here within a second.",
      )
    : chart.draw("Requests a second", times, seriesOf(traffic));
  return card("Traffic", { note: "Requests a second, for up to five minutes" }, content);
}
