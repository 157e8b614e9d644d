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
    MYSQL_URL, None, "Required. The MySQL primary, as `mysql://user:password@host:port/database`. Takes the options `ssl-mode`, `ssl-ca`, `ssl-cert`, `ssl-key` and `socket`, as the `mysql` client does";
    REDIS_URL, None, "Required. The cache, as `redis://host:port/db`, `rediss://` for TLS, `redis+sentinel://host:port,host:port/master[/db]` or `unix:///path`. For a Cluster, give any node. For several caches, separate their URLs with spaces";
    RULES, None, "Required. JSON that maps tables to keys, such as `{\"users\": \"user:{id}\"}`; at most 4 MB. If it is given as `UNSTALE_RULES_FILE`, SIGHUP reads it again";
    SECOND_DELETE_AFTER, Some("1s"), "How long after a commit to delete its keys a second time: one delay, a list such as `1s,10s`, or `off`";
    WATCH_FOR, Some("60s"), "How long to watch a changed key, and delete it again if a slow reader writes an old value to it; or `off`";
    START_FROM, Some("sweep"), "Where to start for a rule that has no checkpoint: `sweep` (at the end of the binlog, and delete the rule's cached keys), `now` (there too, but keep the keys), `FILE:POSITION` or a GTID set";
    MYSQL_REPLICA_URLS, None, "The MySQL replicas that the application fills the cache from, separated by commas. Keys are also deleted one delay after each replica has applied the change";
    LOSSLESS_FAILOVER, Some("false"), "Set to `true` if a promoted MySQL always has every commit that readers saw. A failover then sweeps nothing";
    IGNORE_STATEMENTS_ON, Some("mysql.*,percona.*"), "Tables whose writes are ignored when the binlog has them as statements instead of rows, separated by commas";
    NAME, None, "The name of the checkpoint in Redis; by default the MySQL URL's `host:port/database`. Among daemons with the same name, rules and MySQL server, one is active and the others are standbys";
    LISTEN, Some("127.0.0.1:9917"), "The address for HTTP: metrics, health checks, status and `/sync`";
    SWEEP_RATE, Some("20000"), "The most keys that sweeps delete per second";
    MAX_THREADS_RUNNING, Some("25"), "While MySQL's `Threads_running` is above this, sweeps slow to a twentieth of their rate";
    INDEX_MEMORY, Some("256MB"), "The most memory for the daemon's index of the keys that fit `match` rules, such as `1GB`; or `off`. Without the index, each change under such a rule needs a SCAN";
    PROTECT, None, "Keys that must never be deleted, as globs separated by commas, such as `session:*,user:online`";
    DRY_RUN, Some("false"), "Set to `true` to print the keys that would be deleted, and write nothing to Redis";
    LOG, Some("info"), "The log level: `error`, `warn`, `info`, `debug` or `trace`; or a filter in the syntax of `RUST_LOG`";
    LOG_FORMAT, Some("text"), "The log's format: `text` or `json`";
}
