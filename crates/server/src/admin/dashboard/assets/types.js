// @ts-check
// The shapes of the admin API's answers, which `openapi.json` explains, and of a view. Only the type checker reads this.

/** @import { Child } from "./dom.js" */

/**
 * @typedef {object} View
 * @property {string} section Its place in the navigation.
 * @property {string} title
 * @property {(live: Live) => Child[]} draw
 * @property {() => Record<string, string>} [query] What it asks of `/v1/live`.
 * @property {(live: Live) => unknown} [refresh] Called once a second, for what it reads from elsewhere.
 */

/**
 * @typedef {object} Live
 * @property {{name: string | null, region: string | null, version: string, now_ms: number, uptime_ms: number, draining: boolean}} node
 * @property {number[]} times_ms
 * @property {Traffic} traffic
 * @property {{in_flight: number[], queued: number[], held: number[]}} load
 * @property {{total: number, matching: number, shown: Limit[], asked: string | null, chosen: Limit | null}} limits
 * @property {string[]} identities
 * @property {Activity} activity
 * @property {Pool[]} pools
 * @property {Signal[]} signals
 * @property {Cache} cache
 * @property {Store[]} stores
 * @property {{counters: number, max_counters: number, evicted: number, evicted_exhausted: number}} memory
 * @property {Database | null} database
 * @property {number} listed_accounts
 * @property {string[]} plans
 */

/**
 * @typedef {"allowed" | "delayed" | "refused" | "shadow_refused"} Outcome
 * @typedef {{total: Record<Outcome, number>, per_second: Record<Outcome, (number | null)[]>}} Traffic
 */

/**
 * @typedef {object} Limit
 * @property {string} name
 * @property {string} terms
 * @property {string[]} by
 * @property {string | null} when
 * @property {string | null} unless
 * @property {number} overrides
 * @property {boolean} quota
 * @property {boolean} shadow
 * @property {string | null} signal
 * @property {number | null} pressure
 * @property {Traffic} traffic
 */

/**
 * @typedef {{kind: string, name: string, lookup: Record<string, string>}} ClientName
 * @typedef {{client: ClientName, requests: number, refused: number}} ActiveClient
 * @typedef {{time_ms: number, client: ClientName, address: string | null, method: string, path: string, user_agent: string, status: number, limits: string[], reason: string, retry_after_ms: number | null, shadow: boolean}} Refusal
 * @typedef {{window_ms: number, heaviest: ActiveClient[], most_refused: ActiveClient[], refusals: Refusal[]}} Activity
 */

/**
 * @typedef {{url: string, breaker: string, up: boolean, openings: number}} Server
 * @typedef {{name: string, limit: number | null, adaptive: boolean, in_flight: number, queued: number, shed: Record<string, number>, servers: Server[]}} Pool
 * @typedef {{name: string, source: string, target: number, value: number | null, pressure: number}} Signal
 * @typedef {{entries: number, bytes: number, max_bytes: number, routes: {name: string, requests: Record<string, number>}[]}} Cache
 * @typedef {{name: string, up: boolean, nodes: number, outages: number, calls: number, call_seconds: number, fallen_back: number}} Store
 * @typedef {{problem: string | null, accounts: number, keys: number, records: number, pending: number, failures: number, webhooks_pending: number}} Database
 * @typedef {{name: string, scope?: string, limit: number, remaining: number, reset_ms: number, shadow: boolean, blocked_ms?: number, concurrent?: boolean}} Counter
 */

/**
 * @typedef {"policy" | "database"} Origin
 * @typedef {{id: string, name: string | null, plan: string | null, billing_day: number, disabled: boolean, created: string | null, source: Origin}} Account
 * @typedef {{id: string, name: string | null, scopes: string[] | null, status: string, created: string | null, expires: string | null, source: Origin}} Key
 * @typedef {{quota: string, used: number, included: number | null, credits: number, remaining: number | null, then: "deny" | "bill", price: string | null, period_end: string}} Standing
 * @typedef {{quota: string, period_start: string, period_end: string, included: number, credits: number, billed: number, amount: string}} Usage
 * @typedef {{id: number, quota: string, amount: number, idempotency_key: string, created: string}} Credit
 */

export {};
