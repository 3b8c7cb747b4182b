// @ts-check
// One account: its plan, and the cards for its quotas, keys and usage.

/** @import { Account, Live, View } from "../types.js" */
import { Reading, call, send } from "../api.js";
import { ask, toast } from "../dialog.js";
import { count, moment } from "../format.js";
import { button, card, facts, failure } from "../parts.js";
import { accountFields, accountPath, accountState } from "./accounts.js";
import { keysCard } from "./keys.js";
import { showClient } from "./lookup.js";
import { usageCards } from "./usage.js";

/**
 * @param {string} id
 * @returns {View}
 */
export function accountView(id) {
  /** @type {Reading<Account>} */
  const reading = new Reading(() => call("GET", accountPath(id)));
  const [keys, usage] = [keysCard(id), usageCards(id)];

  /** @param {object} body */
  async function change(body) {
    await call("PUT", accountPath(id), { body });
    await reading.load();
    toast("The account is saved.");
  }

  /**
   * @param {Account} account
   * @param {string[]} plans
   */
  function controls(account, plans) {
    const edit = () =>
      ask({ title: `Edit ${id}`, fields: accountFields(plans, account), action: "Save" }, ({ name, plan }) =>
        change({ name: name || null, ...((plan || null) !== account.plan && { plan: plan || null }) }),
      );
    const { disabled } = account;
    const action = disabled ? "Enable" : "Disable";
    const text = disabled ? "Its keys work again at once." : "Its keys stop working until it is enabled again.";
    const toggle = () =>
      ask({ title: `${action} ${id}?`, text, action, isDangerous: !disabled }, () => change({ disabled: !disabled }));
    return [button("Edit", edit), button(action, toggle), button("Delete", remove)];
  }

  function remove() {
    const text = "Its keys are revoked, which cannot be undone. Its usage and credits stay under its id.";
    ask({ title: `Delete ${id}?`, text, action: "Delete", isDangerous: true }, async () => {
      await send("DELETE", accountPath(id));
      location.hash = "#/accounts";
      toast("The account is deleted.");
    });
  }

  const draw = (/** @type {Live} */ live) => {
    const account = reading.value;
    // The quotas would otherwise arrive above the keys, and move their buttons from under the pointer.
    if (!account || (live.database && usage.isLoading())) return [failure(reading.error)];
    const isEditable = account.source === "database";
    const tools = [
      button("Counters", () => showClient([["account", id]])),
      ...(isEditable ? controls(account, live.plans) : []),
    ];
    const details = facts({
      Name: account.name,
      Plan: account.plan ?? "none",
      State: accountState(account),
      "Billing day": count(account.billing_day),
      Created: account.created && moment(account.created),
    });
    const note = !isEditable && "It is listed in the policy file, and is changed there.";
    const [quotas, periods, purchases] = live.database ? usage.draw() : [];
    return [
      failure(reading.error),
      card("Account", { note, tools }, details),
      quotas,
      keys.draw(isEditable),
      periods,
      purchases,
    ];
  };
  const refresh = (/** @type {Live} */ live) => {
    reading.refresh();
    keys.refresh();
    if (live.database) usage.refresh();
  };
  return { section: "accounts", title: id, refresh, draw };
}
