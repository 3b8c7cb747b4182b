// @ts-check
// What an account has left, has used and has bought.

/** @import { Credit, Standing, Usage } from "../types.js" */
import { Reading, call } from "../api.js";
import { ask, toast } from "../dialog.js";
import { h } from "../dom.js";
import { count, counted, moment } from "../format.js";
import { Pages } from "../pages.js";
import { aside, button, card, code, empty, facts, failure, field, gauge, table } from "../parts.js";
import { accountPath } from "./accounts.js";

/** @param {Usage[]} rows */
function periodTable(rows) {
  return table(rows, (row) => ({ key: `${row.quota} ${row.period_start} ${row.period_end}` }), [
    {
      title: "Period",
      kind: "wide",
      cell: (row) => [`${moment(row.period_start)} – ${moment(row.period_end)}`, aside(row.quota)],
    },
    { title: "Included", kind: "number", cell: (row) => count(row.included) },
    { title: "From credits", kind: "number", cell: (row) => count(row.credits) },
    { title: "Billed", kind: "number", cell: (row) => count(row.billed) },
    { title: "Amount owed", kind: "number", cell: (row) => row.amount },
  ]);
}

/** @param {Credit[]} rows */
function purchaseTable(rows) {
  return table(rows, (row) => ({ key: row.id }), [
    { title: "Added", kind: "wide", cell: (row) => [moment(row.created), aside(row.quota)] },
    { title: "Reference", kind: "wide", cell: (row) => code(row.idempotency_key) },
    { title: "Units", kind: "number", cell: (row) => count(row.amount) },
  ]);
}

/**
 * @param {number} used
 * @param {number | null} included
 */
function spending(used, included) {
  if (included === null) return `${count(used)}, with no limit`;
  return used > included
    ? `${count(included)} included, and ${count(used - included)} more`
    : `${count(used)} of ${count(included)} included`;
}

/** @param {string} account */
export function usageCards(account) {
  const path = accountPath(account);
  /** @type {Reading<{quotas: Standing[]}>} */
  const standings = new Reading(() => call("GET", `${path}/quotas`));
  let isCurrentOnly = true;
  /** @type {Pages<Usage>} */
  const periods = new Pages("usage", "usage", () => ({ account, current: String(isCurrentOnly) }));
  /** @type {Pages<Credit>} */
  const purchases = new Pages(`${path}/credits/history`, "credits");

  /** @param {string} quota */
  function addCredits(quota) {
    // One key for the dialog, so that trying again after a lost answer adds nothing twice.
    const idempotency_key = `dashboard-${crypto.getRandomValues(new BigUint64Array(1))[0]?.toString(36)}`;
    const fields = [
      field("Units", { name: "amount", type: "number", min: 1, max: Number.MAX_SAFE_INTEGER, required: true }),
    ];
    const text = `${account} spends them on ${quota} once a period’s allowance is used up. They carry over.`;
    ask({ title: "Add credits", text, fields, action: "Add" }, async ({ amount }) => {
      await call("POST", `${path}/credits`, { body: { quota, amount: Number(amount), idempotency_key } });
      await Promise.all([standings.load(), purchases.load()]);
      toast(`Added ${counted(Number(amount), "credit")}.`);
    });
  }

  /** @param {Standing} standing */
  function quotaPanel({ quota, used, included, credits, remaining, then, price, period_end }) {
    const share = included === null ? 0 : used / included;
    const tone = remaining === 0 && then === "deny" ? "bad" : share >= 0.8 ? "warning" : "good";
    return h(
      "div.panel",
      { key: quota },
      h(
        "header",
        {},
        h("h3", {}, quota),
        button("Add credits", () => addCredits(quota)),
      ),
      gauge("Used", spending(used, included), share, tone),
      facts({
        Credits: count(credits),
        "After those": then === "bill" ? `billed at ${price} each` : "refused",
        Renews: moment(period_end),
      }),
    );
  }

  function togglePeriods() {
    isCurrentOnly = !isCurrentOnly;
    periods.restart();
  }

  function draw() {
    const span = {
      note: isCurrentOnly ? "In the periods that are running" : "In every period, oldest first",
      tools: button(isCurrentOnly ? "All periods" : "Current periods", togglePeriods),
    };
    const quotas = standings.value?.quotas;
    const none = empty(
      "No quota applies to this account",
      "Add ",
      code("quotas"),
      " to the policy to meter and bill it.",
    );
    return [
      card(
        "Quotas",
        {},
        failure(standings.error),
        quotas?.length === 0 ? none : h("div.panels", {}, quotas?.map(quotaPanel)),
      ),
      card(
        "Usage",
        span,
        periods.draw(periodTable, empty("No usage yet", "Each period in which it spends gets a row.")),
      ),
      card(
        "Credits added",
        {},
        purchases.draw(purchaseTable, empty("No credits added", "Prepaid units are listed here.")),
      ),
    ];
  }
  const isLoading = () => !standings.value && !standings.error;
  return { draw, isLoading, refresh: () => [standings, periods, purchases].forEach((part) => part.refresh()) };
}
