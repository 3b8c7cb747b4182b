// @ts-check
// An account's API keys.

/** @import { Key } from "../types.js" */
import { call } from "../api.js";
import { ask, reveal, toast } from "../dialog.js";
import { moment } from "../format.js";
import { Pages } from "../pages.js";
import { aside, badge, button, card, choice, code, empty, field, table } from "../parts.js";
import { accountPath } from "./accounts.js";

const OVERLAPS = [
  ["24h", "For a day"],
  ["1h", "For an hour"],
  ["168h", "For a week"],
  ["0", "Not at all"],
];

/** @param {string} account */
export function keysCard(account) {
  const path = `${accountPath(account)}/keys`;
  /** @type {Pages<Key>} */
  const pages = new Pages(path, "keys");
  const pathOf = (/** @type {Key} */ key) => `keys/${encodeURIComponent(key.id)}`;

  /**
   * @param {string} from
   * @param {object} body
   */
  async function issue(from, body) {
    /** @type {{key: string}} */
    const { key } = await call("POST", from, { body });
    reveal(key);
    await pages.load();
  }

  function create() {
    const fields = [
      field("Name (optional)", { name: "name" }),
      field("Expires, at 00:00 UTC (optional)", { name: "expires", type: "date" }),
    ];
    ask({ title: `New key for ${account}`, fields, action: "Create" }, ({ name, expires }) =>
      issue(path, { name: name || null, expires: expires || null }),
    );
  }

  /** @param {Key} key */
  function rotate(key) {
    const fields = [choice("The old key keeps working", "overlap", OVERLAPS)];
    const text = "A new key with the same name and scopes takes its place.";
    ask({ title: `Rotate ${key.name ?? key.id}?`, text, fields, action: "Rotate" }, ({ overlap }) =>
      issue(`${pathOf(key)}/rotate`, { overlap }),
    );
  }

  /** @param {Key} key */
  function revoke(key) {
    const text = "Requests that carry it are refused from now on. This cannot be undone.";
    ask({ title: `Revoke ${key.name ?? key.id}?`, text, action: "Revoke", isDangerous: true }, async () => {
      await call("DELETE", pathOf(key));
      await pages.load();
      toast("The key is revoked.");
    });
  }

  const actions = (/** @type {Key} */ key) =>
    key.status === "active" &&
    key.source === "database" && [
      button("Rotate", () => rotate(key), { "aria-label": `Rotate ${key.id}` }),
      button("Revoke", () => revoke(key), { "aria-label": `Revoke ${key.id}` }),
    ];
  const list = (/** @type {Key[]} */ keys) =>
    table(keys, ({ id }) => ({ key: id }), [
      { title: "Key", kind: "wide", cell: ({ id, name }) => [code(id), aside(name)] },
      { title: "State", cell: ({ status }) => badge(status, status === "active" ? "good" : "plain") },
      { title: "Scopes", cell: ({ scopes }) => (scopes ? scopes.join(", ") || "none" : "the plan’s") },
      { title: "Created", cell: ({ created }) => moment(created) },
      { title: "Expires", cell: ({ expires }) => moment(expires) },
      { title: "Actions", kind: "actions", cell: actions },
    ]);
  return {
    refresh: () => pages.refresh(),
    draw: (/** @type {boolean} */ isEditable) =>
      card(
        "Keys",
        { tools: isEditable && button("New key", create) },
        pages.draw(list, empty("No keys yet", "A request that carries one of its keys is counted for this account.")),
      ),
  };
}
