// @ts-check
// What stands behind the limits: upstreams and their queues, signals, the cache, the stores and the database.

/** @import { Cache, Database, Live, Pool, Signal, Store, View } from "../types.js" */
import { call } from "../api.js";
import { Chart } from "../chart.js";
import { ask, toast } from "../dialog.js";
import { h } from "../dom.js";
import { bytes, count, counted, percent, rounded, sum, words } from "../format.js";
import { badge, button, card, choice, code, empty, facts, failure, gauge, table } from "../parts.js";

const HITS = ["hit", "stale", "stale_if_error", "collapsed"];

/** @param {Pool} pool */
function poolPanel({ name, limit, adaptive, in_flight, queued, shed, servers }) {
  const reasons = Object.entries(shed).filter(([, times]) => times > 0);
  const why = reasons.map(([reason, times]) => `${count(times)} ${words(reason)}`).join(", ");
  return h(
    "div.panel",
    { key: name },
    h("header", {}, h("h3", {}, name), adaptive && badge("adaptive concurrency", "plain")),
    limit !== null &&
      gauge("In flight", `${count(in_flight)} of ${count(limit)}`, in_flight / limit, queued > 0 ? "warning" : "good"),
    facts({ Concurrency: limit === null && "unlimited", Queued: count(queued), Shed: why || "0" }),
    table(servers, ({ url }) => ({ key: url }), [
      { title: "Server", kind: "wide", cell: ({ url }) => code(url) },
      {
        title: "Breaker",
        cell: ({ breaker, up }) => badge(words(breaker), breaker === "closed" ? "good" : up ? "warning" : "bad"),
      },
      { title: "Times opened", kind: "number", cell: ({ openings }) => count(openings) },
    ]),
  );
}

/** @param {Signal} signal */
function signalPanel({ name, source, target, value, pressure }) {
  const state =
    value === null
      ? badge("no reading", "plain")
      : value > target
        ? badge("over its target", "warning")
        : badge("calm", "good");
  return h(
    "div.panel",
    { key: name },
    h("header", {}, h("h3", {}, name), state),
    gauge("Pressure on its limits", percent(pressure), pressure, "warning"),
    facts({ Reading: value === null ? "–" : rounded(value), Target: rounded(target), Source: source }),
  );
}

/** @param {Cache["routes"]} routes */
function purge(routes) {
  const fields = [choice("Responses of", "route", [["", "Every route"], ...routes.map(({ name }) => [name])])];
  const text = "This node asks the upstream for each of them again. Other nodes keep theirs.";
  ask({ title: "Purge the cache?", text, fields, action: "Purge", isDangerous: true }, async ({ route }) => {
    /** @type {{purged: number}} */
    const { purged } = await call("POST", "cache/purge", { body: route ? { route } : { all: true } });
    toast(`Purged ${counted(purged, "response")}.`);
  });
}

/** @param {Cache} cache */
function cacheCard({ routes, entries, bytes: size, max_bytes }) {
  if (routes.length === 0) {
    return card(
      "Cache",
      {},
      empty("No route is cached", "A route that says ", code("cache: true"), " is answered from memory."),
    );
  }
  const rows = routes.map(({ name, requests }) => ({
    name,
    all: sum(Object.values(requests)),
    hits: sum(HITS.map((outcome) => requests[outcome] ?? 0)),
  }));
  return card(
    "Cache",
    { tools: button("Purge", () => purge(routes)) },
    gauge(counted(entries, "response"), `${bytes(size)} of ${bytes(max_bytes)}`, size / max_bytes),
    table(rows, ({ name }) => ({ key: name }), [
      { title: "Route", cell: ({ name }) => name },
      { title: "Requests", kind: "number", cell: ({ all }) => count(all) },
      { title: "From the cache", kind: "number", cell: ({ all, hits }) => (all > 0 ? percent(hits / all) : "–") },
    ]),
  );
}

/** @param {Store} store */
function storePanel({ name, up, nodes, outages, calls, call_seconds, fallen_back }) {
  return h(
    "div.panel",
    { key: name },
    h("header", {}, h("h3", {}, name), up ? badge("up", "good") : badge("down", "bad")),
    facts({
      Nodes: count(nodes),
      "Mean call": calls > 0 && `${rounded((1000 * call_seconds) / calls)} ms`,
      Outages: count(outages),
      "Decided without it": count(fallen_back),
    }),
  );
}

/** @param {Live} live */
function storesCard({ stores, memory: { counters, max_counters, evicted, evicted_exhausted } }) {
  return card(
    "Stores",
    { note: stores.length === 0 && "No store is shared, so this node counts alone" },
    gauge("Counters in memory", `${count(counters)} of ${count(max_counters)}`, counters / max_counters),
    facts({ Evicted: count(evicted), "Evicted while used up": count(evicted_exhausted) }),
    stores.map(storePanel),
  );
}

/** @param {Database | null} database */
function databaseCard(database) {
  if (!database)
    return card(
      "Database",
      {},
      empty("This node has no database", "One is opened once the policy has ", code("quotas"), "."),
    );
  const { problem, accounts, keys, records, pending, failures, webhooks_pending } = database;
  return card(
    "Database",
    { tools: problem ? badge("failing", "bad") : badge("healthy", "good") },
    failure(problem ?? ""),
    facts({
      Accounts: count(accounts),
      Keys: count(keys),
      "Charges recorded": count(records),
      "Charges waiting": count(pending),
      Failures: count(failures),
      "Webhooks waiting": count(webhooks_pending),
    }),
  );
}

/** @returns {View} */
export function systemView() {
  const chart = new Chart();
  const draw = (/** @type {Live} */ live) => {
    const { load, pools, signals } = live;
    const series = [
      { label: "At an upstream", tone: "good", values: load.in_flight },
      { label: "Queued for one", tone: "warning", values: load.queued },
      { label: "Held by a limit", tone: "shadow", values: load.held, isLine: true },
    ];
    const noPools = empty("This node has no upstream", "It only decides, for a proxy or an application that asks.");
    const noSignals = empty(
      "No load signals",
      "A limit that says ",
      code("adaptive: SIGNAL"),
      " is lowered while that signal is high.",
    );
    return [
      card(
        "Queues",
        { note: "Requests under way, counted once a second" },
        chart.draw("Requests under way", live.times_ms, series),
      ),
      card("Upstreams", {}, pools.length > 0 ? h("div.panels", {}, pools.map(poolPanel)) : noPools),
      h(
        "div.pair",
        {},
        card("Signals", {}, signals.length > 0 ? signals.map(signalPanel) : noSignals),
        cacheCard(live.cache),
      ),
      h("div.pair", {}, storesCard(live), databaseCard(live.database)),
    ];
  };
  return { section: "system", title: "System", draw };
}
