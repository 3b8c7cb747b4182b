// @ts-check
// The pieces that views are made of.

/** @import { Child, Properties, Shape } from "./dom.js" */
import { h } from "./dom.js";

/** @typedef {"good" | "warning" | "bad" | "shadow" | "plain"} Tone */

/**
 * @param {string} title
 * @param {{note?: Child, tools?: Child | Child[]}} heading
 * @param {...(Child | Child[])} content
 */
export function card(title, { note, tools }, ...content) {
  const heading = h("div", {}, h("h2", {}, title), note && h("p.quiet", {}, note));
  return h("section.card", { "aria-label": title }, h("header", {}, heading, h("div.tools", {}, tools)), ...content);
}

/**
 * What to say where there is nothing to show.
 * @param {string} title
 * @param {...Child} advice
 */
export function empty(title, ...advice) {
  return h("div.empty", {}, h("strong", {}, title), h("p", {}, ...advice));
}

/** @param {string} text */
export const code = (text) => h("code", {}, text);

/** @param {string} message */
export const failure = (message) => message !== "" && h("p.notice.bad", { role: "alert" }, message);

/**
 * @param {string} text
 * @param {Tone} tone
 */
export const badge = (text, tone) => h("span.badge", { class: tone }, text);

/**
 * @param {string} label
 * @param {() => unknown} onclick
 * @param {Properties} [properties]
 */
export function button(label, onclick, properties = {}) {
  return h("button", { type: "button", onclick: () => onclick(), ...properties }, label);
}

/**
 * @param {string} label
 * @param {Properties} properties
 */
export function field(label, properties) {
  const input = h("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...properties });
  return h("label.field", {}, h("span", {}, label), input);
}

/**
 * @param {string} label
 * @param {string} name
 * @param {string[][]} options Each is a value, and its wording if that differs.
 * @param {string | null} [chosen]
 */
export function choice(label, name, options, chosen) {
  const all = options.map(([value, text]) => h("option", { value, selected: value === chosen }, text ?? value));
  return h("label.field", {}, h("span", {}, label), h("select", { name }, all));
}

/**
 * A bar, to stand beside the figures that it pictures.
 * @param {number} share From 0 to 1.
 * @param {Tone} [tone]
 */
export function bar(share, tone = "good") {
  return h("span.bar", { class: tone, "aria-hidden": "true", "--share": Math.min(1, Math.max(0, share || 0)) });
}

/**
 * @param {string} label
 * @param {string} reading
 * @param {number} share
 * @param {Tone} [tone]
 */
export function gauge(label, reading, share, tone) {
  return h("div.gauge", {}, h("span.quiet", {}, label), h("b", {}, reading), bar(share, tone));
}

/** @param {Record<string, Child>} values By label. */
export function facts(values) {
  const shown = Object.entries(values).filter(([, value]) => value);
  return h(
    "dl.facts",
    {},
    shown.map(([label, value]) => h("div", { key: label }, h("dt", {}, label), h("dd", {}, value))),
  );
}

/**
 * @template Row
 * @typedef {{title: string, kind?: "number" | "wide" | "actions", cell: (row: Row) => Child | Child[]}} Column
 */

/**
 * On a phone each row becomes a block, with the titles beside their values.
 * @template Row
 * @param {Row[]} rows
 * @param {(row: Row) => Properties} identify Gives at least a `key`.
 * @param {Column<Row>[]} columns
 * @returns {Shape}
 */
export function table(rows, identify, columns) {
  const titles = columns.map(({ title, kind }) => h("th", { scope: "col", class: kind }, h("span", {}, title)));
  const cells = (/** @type {Row} */ row) =>
    columns.map(({ title, kind, cell }) => h("td", { class: kind, "data-title": title }, cell(row)));
  const body = h(
    "tbody",
    {},
    rows.map((row) => h("tr", identify(row), cells(row))),
  );
  return h("table", {}, h("thead", {}, h("tr", {}, titles)), body);
}

/** @param {Child} text A lesser line under a cell's main one. */
export const aside = (text) => text && h("small", {}, text);
