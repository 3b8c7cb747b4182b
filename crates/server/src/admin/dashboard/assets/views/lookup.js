// @ts-check
// Where one client stands, and resetting, blocking and unblocking it.

/** @import { Counter, Live } from "../types.js" */
import { Reading, call } from "../api.js";
import { ask, toast } from "../dialog.js";
import { h, redraw, submitted } from "../dom.js";
import { count, counted, duration } from "../format.js";
import { badge, bar, button, card, choice, empty, failure, field, table } from "../parts.js";
import { findAccount } from "./accounts.js";
import { limitLink } from "./limits.js";

const LENGTHS = [
  ["10m", "10 minutes"],
  ["1h", "An hour"],
  ["24h", "A day"],
  ["168h", "A week"],
];
const COUNTERS_SHOWN = 50;

/** @type {string[][]} Attributes and their values. They may be secret, so they stay out of the address. */
let client = [];
/** Each pick replaces the form, and with it whatever was typed there. */
let picks = 0;

/** @type {Reading<{counters: Counter[]}>} */
const standing = new Reading(async () => call("GET", "counters", { query: await withPlan(client) }));

/**
 * Adds an account's plan, which may choose its terms. A node with no accounts knows of none.
 * @param {string[][]} attributes
 */
async function withPlan(attributes) {
  const { account: id, plan } = Object.fromEntries(attributes);
  const account = id && !plan ? await findAccount(id).catch(() => null) : null;
  return account?.plan ? [...attributes, ["plan", account.plan]] : attributes;
}

/** @param {string[][]} attributes */
export const nameOf = (attributes) => attributes.map((pair) => pair.join("=")).join(" ");

/** @param {string[][]} attributes */
function lookUp(attributes) {
  client = attributes;
  standing.forget();
  void standing.load();
}

/** @param {string[][]} attributes Of a client that was picked from a list. */
export function showClient(attributes) {
  picks++;
  lookUp(attributes);
  location.hash = "#/clients";
  redraw();
  scrollTo(0, 0);
}

export function forgetClient() {
  client = [];
  standing.forget();
}

export function refreshLookup() {
  if (standing.value) standing.refresh();
}

/**
 * @param {string} method
 * @param {string} path
 * @param {Record<string, string | undefined>} values From the dialog.
 * @param {string} outcome
 */
async function act(method, path, values, outcome) {
  const chosen = Object.entries(values).flatMap(([name, value]) => (value ? [[name, value]] : []));
  await call(method, path, { query: [...client, ...chosen] });
  await standing.load();
  toast(outcome);
}

/** @param {Counter[]} counters */
function controls(counters) {
  const who = nameOf(client);
  const names = [...new Set(counters.map(({ name }) => name))];
  const scope = choice("Under", "limit", [["", "Every limit listed"], ...names.map((name) => [name])]);
  const reset = () =>
    ask(
      {
        title: `Reset ${who}?`,
        text: "What it has used is forgotten, and its blocks are lifted.",
        fields: [scope],
        action: "Reset",
      },
      (values) => act("DELETE", "counters", values, "The client is reset."),
    );
  const block = () =>
    ask(
      {
        title: `Block ${who}?`,
        text: "Its requests that meet these limits are refused.",
        fields: [choice("For", "for", LENGTHS), scope],
        action: "Block",
        isDangerous: true,
      },
      (values) => act("PUT", "counters/block", values, "The client is blocked."),
    );
  const unblock = () =>
    ask(
      { title: `Unblock ${who}?`, text: "What it has used still counts.", fields: [scope], action: "Unblock" },
      (values) => act("DELETE", "counters/block", values, "The client is unblocked."),
    );
  const isBlocked = counters.some((counter) => counter.blocked_ms);
  return h("div.tools", {}, isBlocked && button("Unblock", unblock), button("Reset", reset), button("Block", block));
}

/** @param {Counter} counter */
function state({ blocked_ms, remaining, shadow }) {
  if (shadow) return badge(remaining === 0 ? "would be refused" : "shadow", "shadow");
  if (blocked_ms) return badge(`blocked for ${duration(blocked_ms)}`, "bad");
  return remaining === 0 ? badge("used up", "warning") : badge("within the limit", "good");
}

/** @param {Counter[]} counters */
function result(counters) {
  const isTouched = (/** @type {Counter} */ counter) => counter.remaining < counter.limit;
  const isLong = counters.length > COUNTERS_SHOWN;
  const shown = isLong
    ? counters.toSorted((a, b) => Number(isTouched(b)) - Number(isTouched(a))).slice(0, COUNTERS_SHOWN)
    : counters;
  return h(
    "div.panel",
    {},
    h("header", {}, h("h3", {}, nameOf(client)), controls(counters)),
    table(shown, ({ name, scope = "" }) => ({ key: `${name}[${scope}]` }), [
      { title: "Limit", kind: "wide", cell: ({ name, scope }) => [limitLink(name), scope && ` (${scope})`] },
      { title: "State", cell: state },
      {
        title: "Left",
        cell: ({ remaining, limit }) => [`${count(remaining)} of ${count(limit)}`, bar(remaining / limit)],
      },
      {
        title: "Whole again in",
        kind: "number",
        cell: ({ reset_ms, concurrent }) => (concurrent || !reset_ms ? "–" : duration(reset_ms)),
      },
    ]),
    isLong &&
      h("p.quiet", {}, `And ${counted(counters.length - shown.length, "more limit")}. Those in use come first.`),
  );
}

/** @param {Live} live */
export function lookupCard({ identities }) {
  if (identities.length === 0) {
    return card(
      "Look up a client",
      {},
      empty(
        "No limit tells clients apart",
        "Limits that count by an address, an account or a header are looked up here.",
      ),
    );
  }
  const onsubmit = submitted((values) => {
    const given = Object.entries(values).map(([name, value]) => [name, value.trim()]);
    lookUp(given.filter(([, value]) => value));
  });
  const known = new Map(client.map(([name, value]) => [name, value]));
  const fields = identities.map((name) =>
    field(name, { name, value: known.get(name), placeholder: name === "ip" && "203.0.113.7" }),
  );
  return card(
    "Look up a client",
    { note: "Fill in any of the values that the limits count by" },
    h("form.inline", { key: picks, onsubmit }, fields, h("button.primary", {}, "Look up")),
    failure(standing.error),
    standing.value && result(standing.value.counters),
  );
}
