use proptest::prelude::*;

use super::*;

fn read(sql: &str) -> Statement {
    Statement::read(sql.as_bytes(), "app", Dialect::default())
}

fn tables(names: &str) -> Vec<TableName> {
    let name = |name: &str| name.split_once('.').map_or(TableName::new("app", name), |(a, b)| TableName::new(a, b));
    names.split(' ').map(name).collect()
}

const REWRITES: [(&str, &str); 25] = [
    ("ALTER TABLE t ADD PERIOD FOR p ( a , b )", "t"),
    ("ALTER SEQUENCE IF EXISTS s RESTART 5", "s"),
    ("DROP SEQUENCE s , b.s", "s b.s"),
    ("CREATE SEQUENCE s", "s"),
    ("CREATE TABLE t ( a INT ) ENGINE = MERGE UNION = ( u )", "t"),
    ("TRUNCATE t", "t"),
    ("TRUNCATE TABLE b . 2024_t", "b.2024_t"),
    ("TRUNCATE tables", "tables"),
    ("TRUNCATE local", "local"),
    ("DROP TABLE IF EXISTS a , `b`.`c` CASCADE", "a b.c"),
    ("RENAME TABLE a TO b , c WAIT 5 TO a", "a b c a"),
    ("REPAIR LOCAL TABLE t", "t"),
    ("CREATE OR REPLACE TABLE t ( a INT )", "t"),
    ("SET STATEMENT lock_wait_timeout = 1 FOR TRUNCATE t", "t"),
    ("ALTER IGNORE TABLE t ADD UNIQUE ( a )", "t"),
    ("ALTER TABLE t DROP PARTITION a , b", "t"),
    ("ALTER TABLE t TRUNCATE PARTITION a , b", "t"),
    ("ALTER TABLE t DROP SYSTEM VERSIONING", "t"),
    ("ALTER TABLE t COMMENT 'x' ENGINE = BLACKHOLE", "t"),
    ("ALTER TABLE t DROP PERIOD FOR p", "t"),
    ("ALTER TABLE t REORGANIZE PARTITION a , b INTO ( PARTITION p VALUES IN ( 1 ) )", "t"),
    ("ALTER TABLE t EXCHANGE PARTITION p WITH TABLE b.u", "t b.u"),
    ("ALTER TABLE t RENAME TO u", "t u"),
    ("ALTER TABLE t CONVERT PARTITION p TO TABLE u", "t u"),
    ("ALTER TABLE t IMPORT TABLESPACE", "t"),
];

#[test]
fn what_only_adds_or_touches_indexes_defaults_and_comments_changes_no_value() {
    for (sql, added) in [
        ("OPTIMIZE LOCAL TABLE t", vec![]),
        ("ALTER TABLE t ALTER INDEX i INVISIBLE", vec![]),
        ("ALTER TABLE t ALTER COLUMN v SET INVISIBLE", vec![]),
        ("CREATE UNIQUE INDEX i USING BTREE ON t (a)", vec![]),
        ("DROP INDEX `on` ON t", vec![]),
        ("ALTER TABLE t ANALYZE PARTITION a, b", vec![]),
        ("ALTER TABLE t ADD PARTITION (PARTITION p VALUES IN (1))", vec![]),
        ("ALTER TABLE t REORGANIZE PARTITION a, b INTO (PARTITION p VALUES LESS THAN (9))", vec![]),
        ("ALTER TABLE t COMMENT = 'x' PARTITION BY HASH (a) PARTITIONS 2", vec![]),
        ("ALTER TABLE t DROP INDEX i, COMMENT 'truncate t, drop v', ALGORITHM=INPLACE, LOCK=NONE", vec![]),
        ("ALTER TABLE t ALTER v SET DEFAULT 3, DEFAULT CHARSET=utf8mb4 COLLATE utf8mb4_bin;", vec![]),
        ("ALTER TABLE t ADD a DECIMAL(4, 1) FIRST, ADD COLUMN (`b` INT, c ENUM('x', 'y'))", vec!["a", "b", "c"]),
    ] {
        let added = Alteration {
            added: added.into_iter().map(String::from).collect(),
            adds_unique_key: sql.contains("UNIQUE"),
            sets_visibility: sql.contains("SET INVISIBLE"),
            sets_default: sql.contains("SET DEFAULT"),
            adds_list_partition: sql.contains("VALUES IN"),
            ..Alteration::default()
        };
        assert_eq!(read(sql), Statement::Redefines(tables("t"), added), "{sql}");
    }
    assert_eq!(read("CREATE TABLE IF NOT EXISTS t LIKE u"), Statement::Creates(TableName::new("app", "t")));
}

#[test]
fn what_holds_no_rows_is_harmless() {
    for sql in [
        "DROP /*!40005 TEMPORARY */ TABLE IF EXISTS t",
        "ALTER DATABASE app CHARACTER SET utf8mb4",
        "# Dummy event replacing event type 160",
        "RENAME USER a TO b",
    ] {
        assert_eq!(read(sql), Statement::Harmless, "{sql}");
    }
}

#[test]
fn triggers_views_and_routines_are_code() {
    for sql in [
        "CREATE DEFINER=`root`@`%` PROCEDURE p() DELETE FROM t",
        "CREATE OR REPLACE ALGORITHM=UNDEFINED VIEW v AS SELECT 1",
        "DROP TRIGGER t",
    ] {
        assert_eq!(read(sql), Statement::ChangesCode, "{sql}");
    }
}

#[test]
fn an_alter_names_the_columns_that_it_modifies_and_removes() {
    let sql = "ALTER TABLE t MODIFY COLUMN a INT, CHANGE b b ENUM('x', 'y') AFTER a, CHANGE c d INT, DROP IF EXISTS `e`, \
        RENAME COLUMN f TO g, DROP FOREIGN KEY k, CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_bin, ENGINE = 'innodb'";
    let names = |names: &str| names.split(' ').map(String::from).collect();
    let expected = Alteration {
        modified: names("a b"),
        removed: names("c d e f g"),
        converts_text: true,
        moves_column: true,
        drops_foreign_key: true,
        sets_engine: true,
        ..Alteration::default()
    };
    assert_eq!(read(sql), Statement::Redefines(tables("t"), expected));
}

#[test]
fn a_write_names_its_targets_its_sources_and_its_calls() {
    for (sql, targets, others, functions) in [
        ("INSERT IGNORE INTO t (a, b) VALUES (1, NOW())", "t", "t", None),
        ("UPDATE t SET a = f(1), b = x.g (2)", "t", "t", Some("f x.g")),
        ("DELETE FROM t WHERE a IN (SELECT a FROM u, b.v JOIN w ON TRUE, (y))", "t", "u b.v w y", None),
        ("REPLACE t SELECT EXTRACT(DAY FROM f(1)) FROM (SELECT 1 FROM u) AS a, v", "t", "f u v", Some("EXTRACT f")),
        ("LOAD DATA INFILE 'f' INTO TABLE t", "t", "t", None),
        ("UPDATE t, u AS a JOIN v ON a.limit = 1, w SET a.n = 1", "t u v w", "t", None),
        ("DELETE FROM t, u USING t, u, v", "t u v", "t", None),
    ] {
        let Statement::Writes(Some(write)) = read(sql) else { panic!("{sql}") };
        let set = |names: &str| tables(names).into_iter().collect();
        assert_eq!((write.targets, write.tables), (set(targets), set(&format!("{targets} {others}"))), "{sql}");
        assert_eq!(write.functions, functions.map(set).unwrap_or_default(), "{sql}");
    }
    for sql in ["SELECT f()", "UPDATE {OJ t LEFT JOIN u ON TRUE} SET a = 1", "DELETE t.* FROM t"] {
        assert_eq!(read(sql), Statement::Writes(None), "{sql}");
    }
}

#[test]
fn a_name_outside_utf8_is_marked_as_misspelled() {
    let dialect = Dialect { encoding: crate::sql::Encoding::Other, ..Dialect::default() };
    for sql in [&b"TRUNCATE caf\xe9"[..], "TRUNCATE café".as_bytes()] {
        assert_eq!(Statement::read(sql, "app", dialect), Statement::Rewrites(tables("caf\u{fffd}")));
    }
}

#[test]
fn the_rest_is_unknown() {
    assert_eq!(read("DROP SCHEMA IF EXISTS `a b`"), Statement::DropsDatabase("a b".into()));
    for sql in [&b"SHRED TABLE t"[..], b"CREATE TABLE t SELECT f()", b"BINLOG 'x'"] {
        assert_eq!(Statement::read(sql, "app", Dialect::default()), Statement::Unknown);
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn comments_and_the_case_of_keywords_change_nothing(
        (sql, names) in prop::sample::select(&REWRITES[..]),
        disguises in prop::collection::vec(0..7, 20),
    ) {
        let disguise = |(word, how): (&str, i32)| match how {
            0 => format!("{} ", word.to_lowercase()),
            1 => format!("/* DROP, ' */{word}\t"),
            2 => format!("/*!50100 {word}*/"),
            3 => format!("/*M!100100 {word} */"),
            4 => format!("{word} -- (`\r\n"),
            5 => format!("{word}#,\n"),
            _ => format!("{word} "),
        };
        let disguised: String = sql.split(' ').zip(disguises).map(disguise).collect();
        prop_assert_eq!(read(&disguised), Statement::Rewrites(tables(names)), "{}", disguised);
    }
}
