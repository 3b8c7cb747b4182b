// @ts-check
// The accounts, a page at a time.

/** @import { Account, Live, View } from "../types.js" */
import { call } from "../api.js";
import { ask } from "../dialog.js";
import { h, typed } from "../dom.js";
import { counted, moment } from "../format.js";
import { Pages } from "../pages.js";
import { badge, button, card, choice, code, empty, field, table } from "../parts.js";

/** @param {string} id */
export const accountAddress = (id) => `#/accounts?${new URLSearchParams({ id })}`;

/** @param {string} id */
export const accountPath = (id) => `accounts/${encodeURIComponent(id)}`;

/** @param {string} id */
export async function findAccount(id) {
  /** @type {{accounts: Account[]}} */
  const { accounts } = await call("GET", "accounts", { query: { prefix: id, limit: "1" } });
  return accounts.find((account) => account.id === id);
}

/** @param {Account} account */
export function accountState({ disabled, source }) {
  if (source === "policy") return badge("in the policy", "plain");
  return disabled ? badge("disabled", "bad") : badge("active", "good");
}

/**
 * @param {string[]} plans
 * @param {Account} [account]
 */
export function accountFields(plans, account) {
  // A plan that the policy has lost stays on offer, so that saving a name does not change it unseen.
  const offered = new Set([...plans, ...(account?.plan ? [account.plan] : [])]);
  return [
    field("Name (optional)", { name: "name", value: account?.name }),
    choice("Plan", "plan", [["", "No plan"], ...[...offered].map((plan) => [plan])], account ? account.plan : plans[0]),
  ];
}

/** @param {string[]} plans */
function create(plans) {
  const fields = [field("Id", { name: "account", required: true }), ...accountFields(plans)];
  ask({ title: "New account", fields, action: "Create" }, async ({ account: id = "", name, plan }) => {
    if (await findAccount(id)) throw new Error("An account with this id exists already.");
    await call("PUT", accountPath(id), { body: { name: name || null, plan: plan || null } });
    location.hash = accountAddress(id);
  });
}

/** @returns {View} */
export function accountsView() {
  let prefix = "";
  /** @type {Pages<Account>} */
  const pages = new Pages("accounts", "accounts", () => ({ prefix }));
  const oninput = typed((text) => {
    prefix = text.trim();
    pages.restart();
  });
  const list = (/** @type {Account[]} */ accounts) =>
    table(accounts, ({ id }) => ({ key: id }), [
      { title: "Id", kind: "wide", cell: ({ id }) => h("a", { href: accountAddress(id) }, id) },
      { title: "Name", cell: ({ name }) => name ?? "–" },
      { title: "Plan", cell: ({ plan }) => plan ?? "–" },
      { title: "State", cell: accountState },
      { title: "Created", cell: ({ created }) => moment(created) },
    ]);
  const hasAccounts = (/** @type {Live} */ live) => live.database !== null || live.listed_accounts > 0;
  const draw = (/** @type {Live} */ live) => {
    if (!hasAccounts(live)) {
      const advice = [
        "Add ",
        code("quotas"),
        " or ",
        code("database"),
        " to the policy to issue keys and record usage.",
      ];
      return [card("All accounts", {}, empty("This node keeps no accounts", ...advice))];
    }
    const note = counted((live.database?.accounts ?? 0) + live.listed_accounts, "account");
    const tools = [
      field("Id starts with", { type: "search", name: "prefix", oninput }),
      live.database && button("New account", () => create(live.plans), { class: "primary" }),
    ];
    const none = prefix
      ? empty("No account’s id starts with that", "Letter case matters.")
      : empty("No accounts yet", "Make one, give it a key, and its usage shows here.");
    return [card("All accounts", { note, tools }, pages.draw(list, none))];
  };
  return { section: "accounts", title: "Accounts", refresh: (live) => hasAccounts(live) && pages.refresh(), draw };
}
