// @ts-check
// The heaviest and the most refused clients, and the latest refusals.

/** @import { ActiveClient, Activity, ClientName, Refusal } from "../types.js" */
import { h } from "../dom.js";
import { clock, count, duration } from "../format.js";
import { aside, badge, bar, button, card, code, empty, table } from "../parts.js";
import { limitLink } from "./limits.js";
import { showClient } from "./lookup.js";

const REFUSALS_SHOWN = 30;

/** @param {ClientName} client */
function clientLink({ kind, name, lookup }) {
  const attributes = Object.entries(lookup);
  const shown =
    attributes.length > 0 ? button(name, () => showClient(attributes), { class: "link" }) : h("bdi", {}, name);
  return h("span", {}, shown, kind !== "ip" && h("span.quiet", {}, ` ${kind}`));
}

/**
 * @param {ActiveClient[]} clients
 * @param {"requests" | "refused"} measure
 */
function ranking(clients, measure) {
  const most = Math.max(...clients.map((client) => client[measure]));
  const rows = clients.map((active) =>
    h(
      "li",
      { key: `${active.client.kind} ${active.client.name}`, "data-lingers": true },
      clientLink(active.client),
      h(
        "span",
        {},
        h("b", {}, count(active[measure])),
        measure === "refused" && h("span.quiet", {}, ` of ${count(active.requests)}`),
      ),
      bar(active[measure] / most, measure === "refused" ? "bad" : "good"),
    ),
  );
  return h("ol.ranking", {}, rows);
}

/**
 * @param {Activity} activity
 * @param {number} length
 */
export function rankings({ window_ms, heaviest, most_refused }, length) {
  const lately = `in the last ${duration(window_ms)}`;
  return h(
    "div.pair",
    {},
    card(
      "Heaviest clients",
      { note: `Requests ${lately}` },
      heaviest.length > 0
        ? ranking(heaviest.slice(0, length), "requests")
        : empty("Nobody has called lately", "The busiest callers are ranked here."),
    ),
    card(
      "Most refused clients",
      { note: `Refusals ${lately}` },
      most_refused.length > 0
        ? ranking(most_refused.slice(0, length), "refused")
        : empty("Nobody has been refused lately", "Every caller is within its limits."),
    ),
  );
}

/** @param {Refusal} refusal */
function grounds({ status, shadow, limits, reason, retry_after_ms }) {
  const names = limits.flatMap((name, place) => [place > 0 ? ", " : " ", limitLink(name)]);
  const wait = retry_after_ms && !shadow ? ` Told to wait ${duration(retry_after_ms)}.` : "";
  return [shadow ? badge("shadow", "shadow") : badge(String(status), "bad"), ...names, aside(reason + wait)];
}

/** @param {Activity} activity */
export function refusalsCard({ refusals }) {
  /** @type {Map<string, number>} Refusals have no id, and some are alike to the millisecond. */
  const seen = new Map();
  const identify = (/** @type {Refusal} */ refusal) => {
    const likeness = JSON.stringify(refusal);
    seen.set(likeness, (seen.get(likeness) ?? 0) + 1);
    return { key: `${likeness} ${seen.get(likeness)}`, "data-lingers": true };
  };
  const list = table(refusals.slice(0, REFUSALS_SHOWN), identify, [
    { title: "Time", cell: ({ time_ms }) => clock(time_ms) },
    { title: "Client", cell: ({ client, address }) => [clientLink(client), client.kind !== "ip" && aside(address)] },
    {
      title: "Request",
      kind: "wide",
      cell: ({ method, path, user_agent }) => [code(`${method} ${path}`), aside(user_agent)],
    },
    { title: "Reason", kind: "wide", cell: grounds },
  ]);
  const none = empty("Nobody has been refused", "Each refusal shows here with the limit that caused it.");
  return card(
    "Recent refusals",
    { note: "Newest first, and up to five for each client" },
    refusals.length > 0 ? h("div.refusals", {}, list) : none,
  );
}
