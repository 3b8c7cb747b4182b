// @ts-check
// The policy's limits and quotas, and the traffic of one of them.

/** @import { Limit, Live, View } from "../types.js" */
import { Chart, sparkline } from "../chart.js";
import { h, typed } from "../dom.js";
import { count, counted, percent, rate } from "../format.js";
import { OUTCOMES, lately, seriesOf } from "../outcomes.js";
import { aside, badge, card, code, empty, facts, field, table } from "../parts.js";
import { tiles, trafficCard } from "./traffic.js";

/** @param {string} name */
export const limitLink = (name) => h("a", { href: `#/limits?${new URLSearchParams({ name })}` }, name);

/** @param {Limit} limit */
const subject = ({ by }) => (by.length > 0 ? `by ${by.join(" and ")}` : "for everyone together");

/** @param {Limit} limit */
const summary = (limit) =>
  [limit.terms, subject(limit), limit.overrides > 0 && counted(limit.overrides, "override")]
    .filter(Boolean)
    .join(" · ");

/** @param {Limit} limit */
function marks({ quota, shadow, pressure }) {
  const lowered = pressure ? badge("lowered", "warning") : pressure === 0 && badge("adaptive", "plain");
  return [quota && badge("quota", "plain"), shadow && badge("shadow", "shadow"), lowered];
}

/** @param {Limit[]} limits */
export function limitTable(limits) {
  const rates = OUTCOMES.map(({ name, label, tone }) => ({
    title: `${label.split("-")[0]} /s`,
    kind: /** @type {const} */ ("number"),
    cell: (/** @type {Limit} */ limit) => {
      const value = lately(limit.traffic.per_second[name]);
      return h("span", { class: value === 0 ? "quiet" : name !== "allowed" && `toned ${tone}` }, rate(value));
    },
  }));
  return table(limits, (limit) => ({ key: limit.name }), [
    { title: "Limit", kind: "wide", cell: (limit) => [limitLink(limit.name), ...marks(limit), aside(summary(limit))] },
    { title: "Last minute", kind: "wide", cell: (limit) => sparkline(seriesOf(limit.traffic)) },
    ...rates,
  ]);
}

export function noLimits() {
  return empty(
    "This policy has no limits",
    "Add one, such as ",
    code("limits: {per-client: 100/min}"),
    ", and save the file.",
  );
}

/**
 * @param {string | null} name One limit to show, or null for all.
 * @param {() => unknown} askAgain
 * @returns {View}
 */
export function limitsView(name, askAgain) {
  if (name) return limitView(name);
  let find = "";
  const oninput = typed((text) => {
    find = text.trim();
    askAgain();
  });
  const draw = (/** @type {Live} */ { limits: { total, matching, shown } }) => {
    const all = find ? `${count(matching)} of ${counted(total, "limit")}` : counted(total, "limit");
    const note =
      shown.length > 0 && shown.length < matching
        ? `${all}. These are the ${shown.length} busiest; search for others.`
        : all;
    const none = total === 0 ? noLimits() : empty("No limit has that in its name", "Try a shorter part of it.");
    const tools = field("Find a limit", { type: "search", name: "find", oninput });
    return [card("Limits and quotas", { note, tools }, matching > 0 ? limitTable(shown) : none)];
  };
  return { section: "limits", title: "Limits", query: () => ({ find }), draw };
}

/**
 * @param {string} name
 * @returns {View}
 */
function limitView(name) {
  const chart = new Chart();
  const draw = (/** @type {Live} */ { times_ms, limits: { asked, chosen } }) => {
    if (asked !== name) return [];
    if (!chosen)
      return [card("Not found", {}, empty("The policy has no limit of this name", "A reload may have removed it."))];
    const terms = facts({
      Allows: chosen.terms,
      Counted: subject(chosen),
      When: chosen.when,
      Unless: chosen.unless,
      Overrides: chosen.overrides > 0 && count(chosen.overrides),
      [`Pressure from ${chosen.signal}`]: chosen.pressure !== null && percent(chosen.pressure),
    });
    return [
      tiles(chosen.traffic),
      trafficCard(chart, times_ms, chosen.traffic),
      card("Terms", { tools: marks(chosen) }, terms),
    ];
  };
  return { section: "limits", title: name, query: () => ({ name, rows: "0" }), draw };
}
