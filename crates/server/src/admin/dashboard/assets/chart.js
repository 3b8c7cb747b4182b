// @ts-check
// Charts over time. They are drawn in percent, so they fit any width without being measured.

/** @import { Child } from "./dom.js" */
import { h, redraw } from "./dom.js";
import { clock, rate, rounded } from "./format.js";

/**
 * @typedef {object} Series
 * @property {string} label
 * @property {string} tone
 * @property {(number | null)[]} values Null where nothing was recorded.
 * @property {boolean} [isLine] Drawn over the others, which are stacked.
 * @typedef {{series: Series, low: number[], high: number[]}} Band
 */

const SHORTEST_SPAN_MS = 10_000;
const STEPS = new Map([
  ["ArrowLeft", -1],
  ["ArrowRight", 1],
  ["PageUp", -10],
  ["PageDown", 10],
  ["Home", -Infinity],
  ["End", Infinity],
]);

/** @param {Series[]} all */
function stack(all) {
  /** @type {number[]} */
  let floor = [];
  return all.map((series) => {
    const low = series.values.map((_, index) => (series.isLine ? 0 : (floor[index] ?? 0)));
    const high = low.map((base, index) => base + (series.values[index] ?? 0));
    if (!series.isLine) floor = high;
    return { series, low, high };
  });
}

/**
 * A round top for the axis, whose quarters are round too.
 * @param {Band[]} bands
 */
function ceiling(bands) {
  const quarter = Math.max(4, ...bands.flatMap((band) => band.high)) / 4;
  const unit = 10 ** Math.floor(Math.log10(quarter));
  return 4 * unit * ([1, 2, 3, 4, 5, 8].find((step) => step * unit >= quarter) ?? 10);
}

/**
 * The runs of neighbouring indexes that pass a test.
 * @param {unknown[]} values
 * @param {(index: number) => boolean} passes
 */
function runs(values, passes) {
  /** @type {number[][]} */
  const found = [];
  for (const index of [...values.keys()].filter(passes)) {
    const last = found.at(-1);
    if (last?.at(-1) === index - 1) last.push(index);
    else found.push([index]);
  }
  return found;
}

/**
 * @param {Band[]} bands
 * @param {number[]} across Where each value stands, in percent.
 * @param {number} top
 */
function drawing(bands, across, top) {
  const points = (/** @type {number[]} */ run, /** @type {number[]} */ heights) =>
    run.map((index) => `${across[index]?.toFixed(2)},${(100 - (100 * (heights[index] ?? 0)) / top).toFixed(2)}`);
  // Where edges meet, the lower one is drawn last, so that a thin series does not outline a thick one.
  const ordered = [
    ...bands.filter((band) => !band.series.isLine).reverse(),
    ...bands.filter((band) => band.series.isLine),
  ];
  const layers = ordered.map(({ series: { values, tone, isLine }, low, high }) => {
    // A series at zero draws nothing, or its line would hide the one below.
    const shown = runs(values, (at) => values[at] !== null && Boolean(values[at - 1] || values[at] || values[at + 1]));
    const edge = shown.map((run) => `M${points(run, high).join(" ")}`);
    const area = shown.map((run, number) => `${edge[number]} ${points(run, low).reverse().join(" ")}Z`);
    const fill = !isLine && h("path.area", { d: area.join("") });
    return h("g", { class: tone }, fill, h("path.edge", { class: isLine && "dashed", d: edge.join("") }));
  });
  return h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" }, layers);
}

/**
 * A small picture with no axes, to stand beside figures.
 * @param {Series[]} series
 */
export function sparkline(series) {
  const [bands, values] = [stack(series), series[0]?.values ?? []];
  const across = values.map((_, index) => (100 * index) / Math.max(1, values.length - 1));
  return h("div.sparkline", {}, drawing(bands, across, 1.1 * Math.max(1, ...bands.flatMap((band) => band.high))));
}

/** A chart whose values can be read with the pointer or the arrow keys. */
export class Chart {
  /** @type {number | null} The moment being read. */
  #cursor = null;

  /**
   * @param {string} label
   * @param {number[]} times
   * @param {Series[]} series
   * @returns {Child}
   */
  draw(label, times, series) {
    const end = times.at(-1) ?? Date.now();
    const span = Math.max(SHORTEST_SPAN_MS, end - (times[0] ?? end));
    const across = times.map((time) => 100 - (100 * (end - time)) / span);
    const bands = stack(series);
    const top = ceiling(bands);
    const indexAt = (/** @type {number} */ moment) =>
      Math.max(
        0,
        times.findLastIndex((time) => time <= moment + 500),
      );
    const index = this.#cursor === null || times.length === 0 ? null : indexAt(this.#cursor);
    const point = (/** @type {number | null | undefined} */ moment) => {
      this.#cursor = moment ?? null;
      redraw();
    };
    const follow = (/** @type {PointerEvent} */ event) => {
      const { right, width } = /** @type {Element} */ (event.currentTarget).getBoundingClientRect();
      point(end - (span * (right - event.clientX)) / width);
    };
    const controls = {
      tabindex: 0,
      role: "group",
      "aria-label": `${label}. The arrow keys read its values.`,
      onpointermove: follow,
      onpointerdown: follow,
      onpointerleave: (/** @type {PointerEvent} */ event) => event.pointerType === "mouse" && point(null),
      onfocus: () => point(this.#cursor ?? end),
      // Removing a focused chart blurs it in the middle of a redraw.
      onblur: () => queueMicrotask(() => point(null)),
      onkeydown: (/** @type {KeyboardEvent} */ event) => {
        const step = STEPS.get(event.key);
        if (step === undefined) return;
        event.preventDefault();
        point(times[Math.max(0, Math.min(times.length - 1, (index ?? times.length - 1) + step))]);
      },
    };
    const reading = index !== null && tooltip(times[index] ?? end, across[index] ?? 100, series, index);
    return h(
      "figure.chart",
      {},
      h(
        "div.scale",
        { "aria-hidden": "true" },
        [4, 3, 2, 1, 0].map((step) => h("span", {}, rounded((top * step) / 4))),
      ),
      h("div.plot", controls, drawing(bands, across, top), h("div", { role: "status" }, reading)),
      h(
        "div.times",
        { "aria-hidden": "true" },
        [1, 0.5, 0].map((ago) => h("span", {}, clock(end - ago * span))),
      ),
      h("figcaption", {}, series.map(legend)),
    );
  }
}

/** @param {{label: string, tone: string, isLine?: boolean}} series */
export function legend({ label, tone, isLine }) {
  return h("span.legend", {}, h("i", { class: isLine ? `${tone} dashed` : tone }), label);
}

/**
 * @param {number} time
 * @param {number} across
 * @param {Series[]} all
 * @param {number} index
 */
function tooltip(time, across, all, index) {
  const lines = all.map((series) => {
    const value = series.values[index] ?? null;
    return h("div", {}, legend(series), h("b", {}, value === null ? "not recorded" : rate(value)));
  });
  const box = h("div.tooltip", { class: across > 50 && "flipped" }, h("span.quiet", {}, clock(time)), lines);
  return h("div.cursor", { "--across": `${across}%` }, box);
}
