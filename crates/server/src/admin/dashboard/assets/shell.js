// @ts-check
// What surrounds every view: the navigation, and which node this is and whether it answers.

/** @import { Reading } from "./api.js" */
/** @import { Live, View } from "./types.js" */
import { h, redraw } from "./dom.js";
import { clock, duration } from "./format.js";
import { badge, button } from "./parts.js";
import { signOut } from "./session.js";

const SECTIONS = [
  { name: "overview", label: "Overview", icon: "M3 12h4l3-8 4 16 3-8h4" },
  { name: "limits", label: "Limits", icon: "M4 18a9 9 0 1 1 16 0M12 14l4-5" },
  { name: "clients", label: "Clients", icon: "M12 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8M4 21c1-7 15-7 16 0" },
  { name: "system", label: "System", icon: "M4 4h16v6H4zM4 14h16v6H4zM8 7h.1M8 17h.1" },
  { name: "accounts", label: "Accounts", icon: "M3 6h18v13H3zM3 11h18M7 15h4" },
];
const THEMES = ["auto", "light", "dark"];
const THEME_STORED_AS = "tidegate-theme";

const theme = () => localStorage.getItem(THEME_STORED_AS) ?? "auto";

export function applyTheme() {
  document.documentElement.dataset.theme = theme();
}

function nextTheme() {
  localStorage.setItem(THEME_STORED_AS, THEMES[THEMES.indexOf(theme()) + 1] ?? "auto");
  applyTheme();
  redraw();
}

export const brand = () => h("div.brand", {}, "Tidegate");

/**
 * @param {View} view
 * @param {Reading<Live>} reading
 * @param {{isPaused: boolean, togglePause: () => void}} pausing
 */
export function shell(view, { value: live, error }, { isPaused, togglePause }) {
  const links = SECTIONS.map(({ name, label, icon }) => {
    const picture = h("svg", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: icon }));
    return h("a", { href: `#/${name}`, "aria-current": name === view.section && "page" }, picture, label);
  });
  const settings = h(
    "div.settings",
    {},
    button(`Theme: ${theme()}`, nextTheme),
    button("Sign out", () => signOut()),
  );
  const heading = h("div", {}, h("h1", { tabindex: -1 }, view.title), h("p.quiet.node", {}, describe(live)));
  const pause = button(isPaused ? "Resume" : "Pause", togglePause);
  const content = live ? view.draw(live) : [!error && h("p.quiet", {}, "Asking the node…")];
  return h(
    "div.shell",
    { key: "shell" },
    h("aside", {}, brand(), h("nav", { "aria-label": "Views" }, links), settings),
    h(
      "main",
      {},
      h("header", {}, heading, h("div.tools", {}, state(live, error, isPaused), pause)),
      error && silence(live),
      h("div.view", { key: location.hash, class: error && "stale" }, content),
    ),
  );
}

/** @param {Live | null} live */
function describe(live) {
  if (!live) return location.host;
  const { name, region, version, uptime_ms } = live.node;
  return [`Node ${name ? `${name} at ` : ""}${location.host}`, region, `v${version}`, `up ${duration(uptime_ms)}`]
    .filter(Boolean)
    .join(" · ");
}

/**
 * @param {Live | null} live
 * @param {string} error
 * @param {boolean} isPaused
 */
function state(live, error, isPaused) {
  if (error) return badge("Not answering", "bad");
  if (isPaused || !live) return badge(isPaused ? "Paused" : "Connecting", "plain");
  return live.node.draining ? badge("Shutting down", "warning") : badge("Live", "good");
}

/** @param {Live | null} live */
function silence(live) {
  const age = live ? `What you see is from ${clock(live.node.now_ms)}. ` : "";
  return h(
    "p.notice.bad",
    { role: "alert" },
    h("b", {}, "This node is not answering. "),
    `${age}The page keeps trying.`,
  );
}
