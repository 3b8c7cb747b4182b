// @ts-check
// Asks for the admin token.

import { h, submitted } from "../dom.js";
import { code, failure, field } from "../parts.js";
import { notice } from "../session.js";
import { brand } from "../shell.js";

/** @param {(token: string) => void} start */
export function signInView(start) {
  return h(
    "main.sign-in",
    { key: "sign-in" },
    h(
      "form.card",
      { onsubmit: submitted(({ token = "" }) => start(token)) },
      brand(),
      h("h1", {}, `Sign in to ${location.host}`),
      field("Admin token", { name: "token", type: "password", required: true }),
      failure(notice),
      h("button.primary", {}, "Sign in"),
      h(
        "p.quiet",
        {},
        "The token is ",
        code("admin.token"),
        " in the policy, or ",
        code("TIDEGATE_ADMIN_TOKEN"),
        ". With neither, the node printed one when it started. It is kept for this tab only.",
      ),
    ),
  );
}
