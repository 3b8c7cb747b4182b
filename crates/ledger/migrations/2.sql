-- A random id for each recent version of tg_directory. After a failover or a restore, version numbers are
-- used again, and a node detects that by finding another id under the last version that it read.
CREATE TABLE tg_versions (version BIGINT PRIMARY KEY, change_id BIGINT NOT NULL);

-- An upper bound on the units that each node has recorded as estimates and may still adjust.
-- They do not count towards the webhook's thresholds.
CREATE TABLE tg_estimates (
    account {text} NOT NULL,
    quota {text} NOT NULL,
    starts BIGINT NOT NULL,
    ends BIGINT NOT NULL,
    node BIGINT NOT NULL,
    units BIGINT NOT NULL,
    PRIMARY KEY (account, quota, starts, ends, node)
) {clustered};
