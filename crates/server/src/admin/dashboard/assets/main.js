// @ts-check
// Starts the page: follows the address, asks the node once a second, and draws.

/** @import { Live, View } from "./types.js" */
import { Reading, call } from "./api.js";
import { onRedraw, patch, redraw } from "./dom.js";
import { signIn, takeTokenFromAddress, token } from "./session.js";
import { applyTheme, shell } from "./shell.js";
import { accountView } from "./views/account.js";
import { accountsView } from "./views/accounts.js";
import { clientsView } from "./views/clients.js";
import { limitsView } from "./views/limits.js";
import { forgetClient } from "./views/lookup.js";
import { overviewView } from "./views/overview.js";
import { signInView } from "./views/sign-in.js";
import { systemView } from "./views/system.js";

const REFRESH_MS = 1000;
const app = /** @type {HTMLElement} */ (document.getElementById("app"));

/** @type {Reading<Live>} */
const live = new Reading(() => call("GET", "live", { query: view.query?.() ?? { rows: "0" } }));
let isPaused = false;

/** @returns {View} */
function viewOfAddress() {
  const [path, query] = location.hash.split("?");
  const parameters = new URLSearchParams(query);
  const account = parameters.get("id");
  switch (path) {
    case "#/limits":
      return limitsView(parameters.get("name"), () => live.load());
    case "#/clients":
      return clientsView();
    case "#/system":
      return systemView();
    case "#/accounts":
      return account ? accountView(account) : accountsView();
    default:
      return overviewView();
  }
}

function refresh() {
  if (token() === null || document.hidden || isPaused) return;
  live.refresh();
  if (live.value && !live.error) view.refresh?.(live.value);
}

async function enter() {
  if (token() !== null) await live.load();
  if (live.value) view.refresh?.(live.value);
}

function togglePause() {
  isPaused = !isPaused;
  refresh();
  redraw();
}

/** @param {string} given */
function start(given) {
  signIn(given);
  view = viewOfAddress();
  redraw();
  void enter();
}

onRedraw(() => {
  const isSignedIn = token() !== null;
  if (!isSignedIn) {
    live.forget();
    forgetClient();
  }
  document.title =
    isSignedIn && live.value ? `${view.title} · ${live.value.node.name ?? location.host} · Tidegate` : "Tidegate";
  patch(app, [isSignedIn ? shell(view, live, { isPaused, togglePause }) : signInView(start)]);
  if (!isSignedIn && document.activeElement === document.body) app.querySelector("input")?.focus();
});

addEventListener("hashchange", () => {
  takeTokenFromAddress();
  view = viewOfAddress();
  redraw();
  app.querySelector("h1")?.focus({ preventScroll: true });
  scrollTo(0, 0);
  void enter();
});
document.addEventListener("visibilitychange", refresh);
setInterval(refresh, REFRESH_MS);

applyTheme();
takeTokenFromAddress();
let view = viewOfAddress();
redraw();
void enter();
