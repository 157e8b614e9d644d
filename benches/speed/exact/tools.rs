//! Routine work by administrators, in the statements that Percona's tools send.

use super::cascades::{CHILDREN_EACH, FAMILY_RULES, family};
use super::trial::Trial;
use super::{Finding, counted};
use crate::keys::{count_cached, stocked};
use crate::rig::{Daemon, Redis, Session};
use crate::stage::Stage;

const CHILDREN: u64 = 100_000;
/// The tools work through a table in chunks of this many rows.
const CHUNK: u64 = 1000;

fn chunks(rows: u64) -> impl Iterator<Item = (u64, u64)> {
    (1..=rows).step_by(CHUNK as usize).map(|first| (first, first + CHUNK - 1))
}

pub fn online_schema_change(stage: &mut Stage) -> Vec<Finding> {
    let rows = stage.size(CHILDREN);
    let (mysql, cache) = (stage.emptied(&family(rows)), Redis::default());
    let (parents, children) = (stocked(&cache, "parent", rows / CHILDREN_EACH), stocked(&cache, "child", rows));
    let trial = Trial::start(Daemon::with_defaults(&mysql, &cache, &format!("{{{FAMILY_RULES}}}")));

    let mut session = mysql.session();
    session.sql(
        "CREATE TABLE _parents_new (id INT NOT NULL, k INT DEFAULT NULL, PRIMARY KEY (id)) ENGINE = InnoDB;
         ALTER TABLE _parents_new ADD INDEX by_k (k);
         CREATE TRIGGER pt_osc_app_parents_del AFTER DELETE ON parents FOR EACH ROW
           DELETE IGNORE FROM _parents_new WHERE _parents_new.id <=> OLD.id;
         CREATE TRIGGER pt_osc_app_parents_upd AFTER UPDATE ON parents FOR EACH ROW BEGIN
           DELETE IGNORE FROM _parents_new WHERE !(OLD.id <=> NEW.id) AND _parents_new.id <=> OLD.id;
           REPLACE INTO _parents_new (id, k) VALUES (NEW.id, NEW.k); END;
         CREATE TRIGGER pt_osc_app_parents_ins AFTER INSERT ON parents FOR EACH ROW
           REPLACE INTO _parents_new (id, k) VALUES (NEW.id, NEW.k)",
    );
    for (first, last) in chunks(parents.len() as u64) {
        session.sql(&format!(
            "INSERT LOW_PRIORITY IGNORE INTO _parents_new (id, k) SELECT id, k FROM parents FORCE INDEX (PRIMARY)
             WHERE id >= {first} AND id <= {last} LOCK IN SHARE MODE"
        ));
    }
    // The application goes on writing.
    mysql.sql("UPDATE parents SET k = 1 WHERE id = 1");
    session.sql(
        "ANALYZE TABLE _parents_new;
         RENAME TABLE parents TO _parents_old, _parents_new TO parents;
         ALTER TABLE children DROP FOREIGN KEY of_parent,
           ADD CONSTRAINT _of_parent FOREIGN KEY (parent) REFERENCES parents (id) ON DELETE CASCADE ON UPDATE CASCADE;
         DROP TABLE IF EXISTS _parents_old;
         DROP TRIGGER IF EXISTS pt_osc_app_parents_del;
         DROP TRIGGER IF EXISTS pt_osc_app_parents_upd;
         DROP TRIGGER IF EXISTS pt_osc_app_parents_ins",
    );
    let tally = trial.tally(&parents[..1], &children);
    vec![Finding {
        work: "pt-online-schema-change adds an index to a parent table".into(),
        size: counted(rows, "children"),
        measured: format!("{tally}; {}", counted(count_cached(&cache, &parents) as u64, "of its own keys kept")),
        target: "at most that table is swept".into(),
        is_met: tally.is_right(),
    }]
}

pub fn unrelated_statement(stage: &mut Stage) -> Vec<Finding> {
    in_statement_format(stage, "one statement-format insert in an unrelated database", |session, _| {
        session.sql("CREATE TABLE dba.notes (n INT); INSERT INTO dba.notes VALUES (1)");
    })
}

pub fn table_checksum(stage: &mut Stage) -> Vec<Finding> {
    in_statement_format(stage, "`pt-table-checksum --replicate dba.checksums`", |session, rows| {
        session.sql(
            "CREATE TABLE IF NOT EXISTS dba.checksums (db CHAR(64) NOT NULL, tbl CHAR(64) NOT NULL, chunk INT NOT NULL,
               chunk_time FLOAT, chunk_index VARCHAR(200), lower_boundary TEXT, upper_boundary TEXT,
               this_crc CHAR(40) NOT NULL, this_cnt INT NOT NULL, master_crc CHAR(40), master_cnt INT,
               ts TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP,
               PRIMARY KEY (db, tbl, chunk), INDEX ts_db_tbl (ts, db, tbl)) ENGINE = InnoDB;
             USE dba; DELETE FROM `dba`.`checksums` WHERE db = 'app' AND tbl = 'children'",
        );
        for (chunk, (first, last)) in (1..).zip(chunks(rows)) {
            session.sql(&format!(
                "REPLACE INTO `dba`.`checksums` (db, tbl, chunk, chunk_index, lower_boundary, upper_boundary, this_cnt, this_crc)
                 SELECT 'app', 'children', '{chunk}', 'PRIMARY', '{first}', '{last}', COUNT(*) AS cnt,
                   COALESCE(LOWER(CONV(BIT_XOR(CAST(CRC32(CONCAT_WS('#', `id`, `parent`, CONCAT(ISNULL(`parent`))))
                     AS UNSIGNED)), 10, 16)), 0) AS crc
                 FROM `app`.`children` FORCE INDEX(`PRIMARY`)
                 WHERE ((`id` >= '{first}')) AND ((`id` <= '{last}')) /*checksum chunk*/;
                 UPDATE `dba`.`checksums` SET chunk_time = '0.01', master_crc = this_crc, master_cnt = this_cnt
                 WHERE db = 'app' AND tbl = 'children' AND chunk = '{chunk}'"
            ));
        }
    })
}

/// `write` gets a session that logs statements, and the number of children. It writes only in the database `dba`.
fn in_statement_format(stage: &mut Stage, work: &str, write: impl FnOnce(&mut Session, u64)) -> Vec<Finding> {
    // With these, the account can see that no trigger or function is involved.
    const GRANTS: &str = "TRIGGER, EXECUTE ON *.*";
    let rows = stage.size(CHILDREN);
    let mysql = stage.emptied(&format!("{} CREATE DATABASE dba; GRANT {GRANTS} TO unstale", family(rows)));
    let cache = Redis::default();
    let keys = stocked(&cache, "child", rows);
    let trial = Trial::start(Daemon::with_defaults(&mysql, &cache, &format!("{{{FAMILY_RULES}}}")));
    let mut session = mysql.session();
    session.sql("SET binlog_format = STATEMENT");
    write(&mut session, rows);
    let finding = trial.tally(&[], &keys).must_be_exact(work, counted(rows, "keys"));
    session.sql(&format!("DROP DATABASE dba; REVOKE {GRANTS} FROM unstale"));
    vec![finding]
}
