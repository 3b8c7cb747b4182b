// @ts-check
// Questions that come before a change, and the word that follows it.

/** @import { Child } from "./dom.js" */
import { explain } from "./api.js";
import { h, patch, submitted } from "./dom.js";
import { button, failure } from "./parts.js";

const TOAST_MS = 5000;
let toastTimer = 0;

/** @param {string} message */
export function toast(message) {
  const place = /** @type {HTMLElement} */ (document.getElementById("toast"));
  place.textContent = message;
  clearTimeout(toastTimer);
  toastTimer = window.setTimeout(() => place.replaceChildren(), TOAST_MS);
}

/** @param {string} title */
function open(title) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.ariaLabel = title;
  dialog.addEventListener("close", () => dialog.remove());
  // The second half of a double click was meant for whatever stood here before.
  const ignoreRepeat = (/** @type {MouseEvent} */ event) => {
    if (event.detail < 2 || !(event.target instanceof HTMLButtonElement)) return;
    event.preventDefault();
    event.stopPropagation();
  };
  dialog.addEventListener("click", ignoreRepeat, { capture: true });
  return dialog;
}

// A question belongs to the view that asked it. A new key stays, since it cannot be shown again.
addEventListener("hashchange", () => document.querySelector("dialog form")?.closest("dialog")?.close());

/**
 * Runs `act` once the user agrees, and never twice at once. A failure is shown in place, for another try.
 * @param {{title: string, text?: Child, fields?: Child[], action: string, isDangerous?: boolean}} question
 * @param {(values: Record<string, string>) => Promise<unknown>} act
 */
export function ask({ title, text, fields = [], action, isDangerous }, act) {
  const dialog = open(title);
  let [isBusy, error] = [false, ""];
  const onsubmit = submitted(async (values) => {
    if (isBusy) return;
    [isBusy, error] = [true, ""];
    draw();
    await act(values).then(
      () => dialog.close(),
      (cause) => (dialog.open ? (error = explain(cause)) : toast(explain(cause))),
    );
    isBusy = false;
    draw();
  });
  function draw() {
    const agree = h("button", { class: isDangerous ? "danger" : "primary", "aria-disabled": isBusy && "true" }, action);
    const buttons = h(
      "footer",
      {},
      button("Cancel", () => dialog.close()),
      agree,
    );
    patch(dialog, [h("form", { onsubmit }, h("h2", {}, title), h("p", {}, text), fields, failure(error), buttons)]);
  }
  draw();
  dialog.showModal();
}

/**
 * Shows a new key. Closing the dialog removes it from the page.
 * @param {string} key
 */
export function reveal(key) {
  // Closed first, so that the focus goes back from here to where it was before the question.
  document.querySelectorAll("dialog").forEach((question) => question.close());
  const dialog = open("Copy the key now");
  const draw = (/** @type {string} */ label) => {
    const text = h("p", {}, "It is shown this once. Tidegate keeps only its digest.");
    const buttons = h(
      "footer",
      {},
      button(label, copy, { class: "primary" }),
      button("Done", () => dialog.close()),
    );
    patch(dialog, [h("div", {}, h("h2", {}, "Copy the key now"), text, h("code.secret", {}, key), buttons)]);
  };
  async function copy() {
    getSelection()?.selectAllChildren(dialog.querySelector(".secret") ?? dialog);
    try {
      await navigator.clipboard.writeText(key);
      draw("Copied");
    } catch {
      // Browsers give a page on plain HTTP no clipboard, except on loopback.
      draw("Selected: copy it yourself");
    }
  }
  draw("Copy");
  dialog.showModal();
}
