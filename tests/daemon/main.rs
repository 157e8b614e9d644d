//! Black-box tests of the real binary against real servers. `docs/testing.md` says how to run them.
//!
//! A test that needs one particular server has that server's name in its own, so that `scripts/test` can leave it
//! out, and say so, on a machine that lacks the server.

/// Makes a test for each flavour, or each one named, out of a function that takes a `Flavour`.
macro_rules! on_flavours {
    ($test:ident) => {
        on_flavours!($test: mysql57, mysql80, mysql84, mysql96, mariadb);
    };
    ($test:ident: $($flavour:ident),+) => {
        mod $test {
            $(#[test]
            fn $flavour() {
                super::$test(crate::rig::Flavour::named(stringify!($flavour)));
            })+
        }
    };
}

#[path = "../rig/mod.rs"]
mod rig;
mod users;

mod amended_rules;
mod bulk;
mod caches;
mod cases;
mod cluster;
mod commands;
mod commands_audit;
mod commands_check;
mod commands_keys;
mod commands_migration;
mod commands_why;
mod connections;
mod corners;
mod gaps;
mod http;
mod incidents;
mod kinds;
mod large_sweeps;
mod logins;
mod manual;
mod many_rows;
mod match_index;
mod members;
mod monitoring;
mod mysql_faults;
mod mysql_load;
mod past;
mod promise;
mod readers;
mod redis_faults;
mod reload;
mod replicas;
mod scale;
mod settings;
mod shop;
mod sparing;
mod spelling;
mod standbys;
mod starts;
mod tls;
mod topologies;
mod unlogged;
mod upgrade;
mod watch;
