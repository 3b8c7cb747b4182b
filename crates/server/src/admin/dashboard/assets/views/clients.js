// @ts-check
// Who is calling, and who is refused.

/** @import { View } from "../types.js" */
import { rankings, refusalsCard } from "./activity.js";
import { lookupCard, refreshLookup } from "./lookup.js";

const CLIENTS_SHOWN = 10;

/** @returns {View} */
export function clientsView() {
  return {
    section: "clients",
    title: "Clients",
    refresh: refreshLookup,
    draw: (live) => [lookupCard(live), rankings(live.activity, CLIENTS_SHOWN), refusalsCard(live.activity)],
  };
}
