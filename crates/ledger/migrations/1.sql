-- Times are microseconds since the Unix epoch. Words in braces are spelt by each database in its own way.

-- One row. Every change to accounts or keys takes the next version, under a lock.
CREATE TABLE tg_directory (version BIGINT NOT NULL, salt {bytes} NOT NULL);

CREATE TABLE tg_accounts (
    id {text} PRIMARY KEY,
    name {text},
    plan {text},
    billing_day BIGINT,
    disabled BIGINT,
    created BIGINT NOT NULL,
    deleted BIGINT,
    version BIGINT NOT NULL
) {clustered};
CREATE INDEX tg_accounts_version ON tg_accounts (version);

-- The id is a salted hash of the digest, so its uniqueness is the digest's too.
CREATE TABLE tg_keys (
    id {text} PRIMARY KEY,
    digest {bytes} NOT NULL,
    account {text} NOT NULL,
    name {text},
    scopes {text},
    created BIGINT NOT NULL,
    expires BIGINT,
    revoked BIGINT,
    version BIGINT NOT NULL
) {clustered};
CREATE INDEX tg_keys_version ON tg_keys (version);

-- The keys by account, each with the version that made it. As an index, this could not be filled in its own order,
-- and every step of a large import would rewrite all of it.
CREATE TABLE tg_account_keys (
    holder {text} NOT NULL,
    key_id {text} NOT NULL,
    version BIGINT NOT NULL,
    PRIMARY KEY (holder, key_id)
) {clustered};

-- A node may append to the journal only while its row is here with the epoch that it knows.
CREATE TABLE tg_nodes (id BIGINT PRIMARY KEY, epoch BIGINT NOT NULL, beat BIGINT NOT NULL);

-- Usage that is committed and not yet rolled up.
CREATE TABLE tg_journal (id {serial}, node BIGINT NOT NULL, batch BIGINT NOT NULL, lines {bytes} NOT NULL);

-- The last batch of each node that was rolled up. It outlives the node, which may come back to ask.
CREATE TABLE tg_progress (node BIGINT PRIMARY KEY, batch BIGINT NOT NULL, updated BIGINT NOT NULL);

-- A node holds granted - spent units, of which some may be in the journal already.
-- Another node that needs them sets recalled to 1, until the holder has given back what it can.
CREATE TABLE tg_blocks (
    account {text} NOT NULL,
    quota {text} NOT NULL,
    starts BIGINT NOT NULL,
    ends BIGINT NOT NULL,
    node BIGINT NOT NULL,
    granted BIGINT NOT NULL,
    spent BIGINT NOT NULL,
    allowance BIGINT NOT NULL,
    recalled BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (account, quota, starts, ends, node)
) {clustered};
CREATE INDEX tg_blocks_recalled ON tg_blocks (node) WHERE recalled = 1;

CREATE TABLE tg_periods (
    account {text} NOT NULL,
    quota {text} NOT NULL,
    starts BIGINT NOT NULL,
    ends BIGINT NOT NULL,
    included BIGINT NOT NULL,
    credits BIGINT NOT NULL,
    billed BIGINT NOT NULL,
    PRIMARY KEY (account, quota, starts, ends)
) {clustered};

-- The same units as in tg_periods, by label and price.
CREATE TABLE tg_usage (
    account {text} NOT NULL,
    quota {text} NOT NULL,
    starts BIGINT NOT NULL,
    ends BIGINT NOT NULL,
    key_id {text} NOT NULL,
    route {text} NOT NULL,
    region {text} NOT NULL,
    price {text} NOT NULL,
    included BIGINT NOT NULL,
    credits BIGINT NOT NULL,
    billed BIGINT NOT NULL,
    PRIMARY KEY (account, quota, starts, ends, key_id, route, region, price)
) {clustered};

CREATE TABLE tg_balances (
    account {text} NOT NULL,
    quota {text} NOT NULL,
    balance BIGINT NOT NULL,
    PRIMARY KEY (account, quota)
) {clustered};

CREATE TABLE tg_credits (
    id {serial},
    account {text} NOT NULL,
    idempotency_key {text} NOT NULL,
    quota {text} NOT NULL,
    amount BIGINT NOT NULL,
    created BIGINT NOT NULL,
    UNIQUE (account, idempotency_key)
);
CREATE INDEX tg_credits_account ON tg_credits (account, id);

-- The webhooks' outbox. A delivered event has no due time, and stays so that it is not raised again.
CREATE TABLE tg_events (
    id {text} PRIMARY KEY,
    account {text} NOT NULL,
    quota {text} NOT NULL,
    starts BIGINT NOT NULL,
    ends BIGINT NOT NULL,
    percent BIGINT NOT NULL,
    allowance BIGINT NOT NULL,
    used BIGINT NOT NULL,
    created BIGINT NOT NULL,
    attempts BIGINT NOT NULL,
    due BIGINT,
    UNIQUE (account, quota, starts, ends, percent)
);
CREATE INDEX tg_events_due ON tg_events (due) WHERE due IS NOT NULL;
