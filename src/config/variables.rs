//! Every setting, described once: `--help` prints this table, and a test holds the manual to it.

pub struct Variable {
    pub name: &'static str,
    pub default: Option<&'static str>,
    pub meaning: &'static str,
}

macro_rules! variables {
    ($($constant:ident, $default:expr, $meaning:literal;)*) => {
        $(pub const $constant: Variable =
            Variable { name: concat!("UNSTALE_", stringify!($constant)), default: $default, meaning: $meaning };)*
        pub const ALL: &[Variable] = &[$($constant),*];
    };
}

variables! {
    MYSQL_URL, None, "Required. `mysql://user:password@host:port/database`, with `?ssl-mode=` and `ssl-ca=` as in the `mysql` client";
    REDIS_URL, None, "Required. `redis://`, `rediss://` or `redis+sentinel://host:port,host:port/master[/db]`, with `?ssl-ca=` for a private CA. Any node of a Cluster will do";
    RULES, None, "Required. JSON that maps tables to keys, such as `{\"users\": \"user:{id}\"}`; at most 4 MB";
    SECOND_DELETE_AFTER, Some("1s"), "When to delete each key again: a delay, a list such as `1s,10s`, or `off`";
    WATCH_FOR, Some("60s"), "How long each changed key is watched, so that an old value which a slow reader writes back is deleted on sight; or `off`";
    START_FROM, Some("sweep"), "For rules without a checkpoint: `sweep` (start now, and sweep what may be stale), `now`, `FILE:POSITION` or a GTID set";
    MYSQL_REPLICA_URLS, None, "Comma-separated read replicas that the cache is filled from. The delay also counts from when each has the change";
    LOSSLESS_FAILOVER, Some("false"), "A promoted MySQL always has every commit that readers saw, so a failover needs no sweep";
    IGNORE_STATEMENTS_ON, Some("mysql.*,percona.*"), "Tables whose statement-format writes are passed over";
    NAME, None, "Names the checkpoint; by default the MySQL URL's `host:port/database`. Daemons with the same name, rules and MySQL server stand by for each other";
    LISTEN, Some("127.0.0.1:9917"), "The HTTP address";
    SWEEP_RATE, Some("20000"), "The most keys that sweeps delete per second";
    MAX_THREADS_RUNNING, Some("25"), "While MySQL's `Threads_running` is above this, sweeps slow to a twentieth of their rate";
    INDEX_MEMORY, Some("256MB"), "The most memory for the index of keys that fit `match` rules, such as `256MB` or `1GB`; or `off`. Without the index, each change under such a rule needs a SCAN";
    PROTECT, None, "Comma-separated globs of keys never to delete";
    DRY_RUN, Some("false"), "Print on stdout the keys that it would delete, and write nothing to Redis";
    LOG, Some("info"), "A log level, or a `tracing` filter";
    LOG_FORMAT, Some("text"), "`text` or `json`";
}
