// @ts-check
// A list from the admin API, of which only one page is ever fetched.

/** @import { Child } from "./dom.js" */
import { Reading, call } from "./api.js";
import { h } from "./dom.js";
import { button, failure } from "./parts.js";

const PAGE_SIZE = "25";
/** Lists come from the database, so they are read less often than the live figures. */
const FRESH_FOR_MS = 4500;

/** @template Row */
export class Pages {
  /** @type {string[]} The cursor of each page after the first, up to the one that is shown. */
  #trail = [];
  #readAt = -Infinity;
  #page;

  /**
   * @param {string} path
   * @param {string} member The answer's member that holds the rows.
   * @param {() => Record<string, string>} [filter]
   */
  constructor(path, member, filter = () => ({})) {
    this.#page = new Reading(async () => {
      const trail = this.#trail;
      this.#readAt = performance.now();
      /** @type {Record<string, Row[]> & {next: string | null}} */
      const answer = await call("GET", path, { query: { ...filter(), limit: PAGE_SIZE, after: trail.at(-1) ?? "" } });
      return { rows: answer[member] ?? [], next: answer.next, trail };
    });
  }

  load() {
    return this.#page.load();
  }

  refresh() {
    if (performance.now() - this.#readAt > FRESH_FOR_MS) this.#page.refresh();
  }

  restart() {
    this.#turn([]);
  }

  /** @param {string[]} trail */
  #turn(trail) {
    this.#trail = trail;
    void this.load();
  }

  /**
   * @param {(rows: Row[]) => Child} list
   * @param {Child} none
   * @returns {Child[]}
   */
  draw(list, none) {
    const { value, error } = this.#page;
    if (!value) return [failure(error) || h("p.quiet", {}, "Loading…")];
    const { rows, next, trail } = value;
    // Not `disabled`, which would drop the focus on reaching the last page.
    const turner = (/** @type {string} */ label, /** @type {string[] | false} */ to) =>
      button(label, () => to && this.#turn(to), { "aria-disabled": !to && "true" });
    const pager = h(
      "footer.pager",
      {},
      turner("Previous", trail.length > 0 && trail.slice(0, -1)),
      h("span.quiet", {}, `Page ${trail.length + 1}`),
      turner("Next", next !== null && [...trail, next]),
    );
    return [failure(error), rows.length > 0 ? list(rows) : none, (next !== null || trail.length > 0) && pager];
  }
}
