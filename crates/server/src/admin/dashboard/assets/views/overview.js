// @ts-check
// The first view: what needs attention, the traffic, and the limits at work.

/** @import { Live, View } from "../types.js" */
import { Chart } from "../chart.js";
import { h } from "../dom.js";
import { count, counted } from "../format.js";
import { card } from "../parts.js";
import { rankings } from "./activity.js";
import { limitTable, noLimits } from "./limits.js";
import { tiles, trafficCard } from "./traffic.js";

const LIMITS_SHOWN = 8;
const CLIENTS_SHOWN = 5;

/** @param {Live} live */
function troubles({ stores, database, pools, memory }) {
  const servers = pools.flatMap((pool) => pool.servers);
  return [
    ...stores.filter((store) => !store.up).map((store) => `The store “${store.name}” is down.`),
    ...servers.filter((server) => !server.up).map((server) => `The upstream ${server.url} is out of service.`),
    database?.problem && `The database has a problem: ${database.problem}.`,
    memory.counters >= memory.max_counters && "The memory store is full.",
  ].filter(Boolean);
}

/** @returns {View} */
export function overviewView() {
  const chart = new Chart();
  const draw = (/** @type {Live} */ live) => {
    const [found, { total }] = [troubles(live), live.limits];
    const shown = live.limits.shown.slice(0, LIMITS_SHOWN);
    const more = found.length > 3 ? ` And ${count(found.length - 3)} more. ` : " ";
    const tools = total > shown.length && h("a", { href: "#/limits" }, `All ${counted(total, "limit")}`);
    return [
      found.length > 0 &&
        h("p.notice.warning", {}, found.slice(0, 3).join(" "), more, h("a", { href: "#/system" }, "See the system")),
      tiles(live.traffic),
      trafficCard(chart, live.times_ms, live.traffic),
      card("Limits", { tools }, total > 0 ? limitTable(shown) : noLimits()),
      rankings(live.activity, CLIENTS_SHOWN),
    ];
  };
  return { section: "overview", title: "Overview", query: () => ({ rows: String(LIMITS_SHOWN) }), draw };
}
