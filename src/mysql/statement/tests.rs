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
    ("ALTER TABLE t ADD INDEX ( a , b ) , MODIFY a INT", "t"),
    ("ALTER TABLE t DROP FOREIGN KEY k", "t"),
    ("ALTER TABLE t DROP a", "t"),
    ("ALTER TABLE t COMMENT 'x' ENGINE = BLACKHOLE", "t"),
    ("ALTER TABLE t ADD a INT PARTITION BY HASH ( a )", "t"),
    ("ALTER TABLE t ADD PARTITION ( PARTITION p VALUES IN ( 1 ) )", "t"),
    ("ALTER TABLE t EXCHANGE PARTITION p WITH TABLE b.u", "t b.u"),
    ("ALTER TABLE t RENAME TO u", "t u"),
    ("ALTER TABLE t CONVERT TO CHARACTER SET latin1", "t"),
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
        ("ALTER TABLE t DROP INDEX i, COMMENT 'truncate t, drop v', ALGORITHM=INPLACE, LOCK=NONE", vec![]),
        ("ALTER TABLE t ALTER v SET DEFAULT 3, DEFAULT CHARSET=utf8mb4 COLLATE utf8mb4_bin;", vec![]),
        ("ALTER TABLE t ADD a DECIMAL(4, 1) FIRST, ADD COLUMN (`b` INT, c ENUM('x', 'y'))", vec!["a", "b", "c"]),
    ] {
        let columns = added.into_iter().map(String::from).collect();
        let added = Added { columns, unique_key: sql.contains("UNIQUE"), visibility: sql.contains("SET INVISIBLE") };
        assert_eq!(read(sql), Statement::Redefines(tables("t"), added), "{sql}");
    }
    assert_eq!(read("CREATE TABLE IF NOT EXISTS t LIKE u"), Statement::Creates(TableName::new("app", "t")));
}

#[test]
fn what_holds_no_rows_is_harmless() {
    for sql in [
        "CREATE DEFINER=`root`@`%` PROCEDURE p() DELETE FROM t",
        "CREATE OR REPLACE ALGORITHM=UNDEFINED VIEW v AS SELECT 1",
        "DROP /*!40005 TEMPORARY */ TABLE IF EXISTS t",
        "ALTER DATABASE app CHARACTER SET utf8mb4",
        "# Dummy event replacing event type 160",
        "RENAME USER a TO b",
    ] {
        assert_eq!(read(sql), Statement::Harmless, "{sql}");
    }
}

#[test]
fn a_write_has_a_target_only_if_it_can_have_no_other() {
    for sql in [
        "INSERT IGNORE INTO t SELECT * FROM u",
        "UPDATE t SET a = 1",
        "DELETE FROM t",
        "LOAD DATA INFILE 'f' INTO TABLE t",
    ] {
        assert_eq!(read(sql), Statement::Writes(tables("t").pop()), "{sql}");
    }
    for sql in [
        "UPDATE t, u SET a = 1",
        "UPDATE t JOIN u SET a = 1",
        "DELETE t, u FROM t, u",
        "DELETE FROM t, u USING t, u",
        "SELECT f()",
    ] {
        assert_eq!(read(sql), Statement::Writes(None), "{sql}");
    }
}

#[test]
fn the_rest_is_unknown() {
    assert_eq!(read("DROP SCHEMA IF EXISTS `a b`"), Statement::DropsDatabase("a b".into()));
    for sql in [&b"SHRED TABLE t"[..], b"CREATE TABLE t SELECT f()", b"TRUNCATE caf\xe9", b"BINLOG 'x'"] {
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
