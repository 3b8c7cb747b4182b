// @ts-check
// The admin token, which lasts as long as the tab.

import { redraw } from "./dom.js";

const STORED_AS = "tidegate-token";
const FRAGMENT = "#token=";

/** Why the last session ended, if the user did not end it. */
export let notice = "";

export function token() {
  return sessionStorage.getItem(STORED_AS);
}

/** @param {string} given */
export function signIn(given) {
  sessionStorage.setItem(STORED_AS, given.trim());
  notice = "";
}

export function signOut(reason = "") {
  sessionStorage.removeItem(STORED_AS);
  notice = reason;
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
  redraw();
}

/** Signs in from a link, and takes the token out of the address bar. */
export function takeTokenFromAddress() {
  if (!location.hash.startsWith(FRAGMENT)) return;
  // A plus sign in a token is itself, not a space.
  const given = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
  history.replaceState(null, "", location.pathname);
  if (given) signIn(given);
}
