//! `keys`: the families in a warm cache, and rules that work as they are suggested.

use serde_json::{Value, json};

use crate::commands::ends;
use crate::rig::{Cache, Cluster, Daemon, Flavour, MySql, Redis};
use crate::users;

const LIBRARY: &str = "
    CREATE TABLE lib_author (id INT PRIMARY KEY, name VARCHAR(40), views INT);
    INSERT INTO lib_author SELECT n, CONCAT('Author number ', n), n * 3 FROM rig.thousand WHERE n BETWEEN 1 AND 30;
    CREATE TABLE lib_book (id INT PRIMARY KEY, author_id INT, slug VARCHAR(40) UNIQUE, uid CHAR(32) UNIQUE, title VARCHAR(40),
                           FOREIGN KEY (author_id) REFERENCES lib_author (id));
    INSERT INTO lib_book SELECT n, 1 + n % 30, CONCAT('book-', n), LPAD(n, 32, 'a'), CONCAT('The title ', n)
    FROM rig.thousand WHERE n BETWEEN 1 AND 60;
    CREATE TABLE lib_tag (id INT PRIMARY KEY, label VARCHAR(40));
    INSERT INTO lib_tag SELECT n, CONCAT('Label ', n) FROM rig.thousand WHERE n BETWEEN 101 AND 130;
    CREATE TABLE lib_book_tags (id INT AUTO_INCREMENT PRIMARY KEY, book_id INT, tag_id INT,
                                FOREIGN KEY (book_id) REFERENCES lib_book (id), FOREIGN KEY (tag_id) REFERENCES lib_tag (id));
    INSERT INTO lib_book_tags (book_id, tag_id) SELECT n, 100 + n FROM rig.thousand WHERE n BETWEEN 1 AND 30";

/// Each family has a key for every number from 1 to 25.
fn warm(cache: &Cache, mysql: &crate::rig::Database) {
    let book = |n: u32| json!({"id": n, "authorId": 1 + n % 30, "slug": format!("book-{n}"), "title": format!("The title {n}")});
    for n in 1..=25 {
        let uid = format!("aaaaaaaa-aaaa-aaaa-aaaa-{n:a>12}");
        let digest = mysql.value(&format!("SELECT MD5('{n}:')"));
        for (key, value) in [
            (format!(":1:volume:{n}"), json!({"value": book(n), "expires": 1}).to_string()),
            (format!(":1:slug:book-{n}"), book(n).to_string()),
            (format!(":1:b:{uid}"), book(n).to_string()),
            (format!(":1:shelf_{n}"), json!([book(n + 29)]).to_string()),
            (format!(":1:author:{n}:book_ids"), json!([n + 29]).to_string()),
            (format!(":1:author:{n}:books:page:{}", 1 + n % 3), json!([book(n + 29)]).to_string()),
            (format!(":1:book:{n}:tags"), json!([{"id": 100 + n, "label": format!("Label {}", 100 + n)}]).to_string()),
            (format!(":1:template.cache.card.{digest}"), format!("<b>The title {n}</b>")),
            (format!(":1:session:{n}"), book(n).to_string()),
            (format!(":1:lock:book:{n}"), "1".into()),
            (format!(":1:cart:author:{n}"), json!({"items": [n], "total": 5}).to_string()),
            (format!(":1:code:author:{n}"), "q7x1".into()),
        ] {
            cache.run(("SET", key, value, "EX", 3600));
        }
        cache.run(("SET", format!(":1:author:{n}:views"), n * 3));
    }
    cache.run(("RPUSH", "mail", "job"));
}

fn suggested_rules_cover_rows_and_lists_and_nothing_else(flavour: Flavour) {
    let (mysql, cache) = (MySql::shared(flavour, LIBRARY), Redis::default());
    warm(&cache, &mysql);
    let daemon = Daemon::new(&mysql, &cache, "{}").unset("RULES").delay("50ms");
    let rules = ends(&daemon, &["keys", "--suggest"], 0, &["No rule was found for", ":1:cart:author:{int}"]).stdout;
    let daemon = daemon.set("RULES", rules.replacen('{', r#"{"rig.fence": "fence:{id}","#, 1)).started();
    mysql.sql("UPDATE lib_book SET title = 'x' WHERE id IN (7, 34); UPDATE lib_tag SET label = 'x' WHERE id = 102; DELETE FROM lib_book_tags WHERE book_id = 3");
    let card = format!("template.cache.card.{}", mysql.value("SELECT MD5('7:')"));
    let of_book = ["volume:7", "slug:book-7", "b:aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaa7", &card];
    let lists = ["shelf_5", "author:5:book_ids", "author:5:books:page:3", "book:2:tags", "book:3:tags"];
    cache.gone(of_book.iter().chain(&lists).map(|key| format!(":1:{key}")));
    daemon.settle();
    cache.kept([":1:volume:5", ":1:shelf_7", ":1:book:4:tags"]);
    ends(&daemon, &["check"], 0, &["0 problems"]);
    ends(&daemon, &["sweep"], 0, &[]);
    let left =
        [":1:session:*", ":1:lock:*", ":1:cart:*", ":1:code:*", "*:views", ":1:*"].map(|glob| cache.keys(glob).len());
    assert_eq!(left, [25, 25, 25, 25, 25, 125]);
}
on_flavours!(suggested_rules_cover_rows_and_lists_and_nothing_else: mysql57, mysql84, mariadb);

#[test]
fn keys_lists_every_shards_families_and_what_covers_each() {
    let (mysql, cache) = (users::mysql(), Cluster::default());
    cache.seed(users::keys(1..=50));
    for n in 1..=20 {
        cache.run(("SET", format!("login:u{n}@example.com"), format!("a:1:{{s:7:\"version\";i:{n};}}"), "EX", 100));
        cache.run(("SET", format!("id:u{n}@example.com"), format!(r#"{{"id": {n}, "email": "u{n}@example.com"}}"#)));
    }
    cache.run(("RPUSH", "queue:mail", "job"));
    let daemon = users::daemon(&mysql, &cache);
    let report: Value = serde_json::from_str(&daemon.command(&["keys", "--json"]).stdout).unwrap();
    let facts = |it: &Value| {
        json!(["pattern", "count", "type", "ttl_share", "encoding", "rule", "column"].map(|name| &it[name]))
    };
    let expected = json!([
        ["user:{int}", 50, "string", 0.0, "text", "\"user:{id}\" on app.users", null],
        ["id:{email}", 20, "string", 0.0, "JSON", null, "users.email"],
        ["login:{email}", 20, "string", 1.0, "PHP", null, null],
        ["queue:mail", 1, "list", 0.0, null, null, null],
    ]);
    assert_eq!(report["families"].as_array().unwrap().iter().map(facts).collect::<Value>(), expected);
    ends(&daemon, &["keys", "--fail-uncovered"], 1, &["probably users.email", "No rule covers 41"]);
    ends(&daemon.set("PROTECT", "id:*,login:*,queue:*"), &["keys", "--fail-uncovered"], 0, &["protected"]);
}

#[test]
fn suggestions_come_before_the_rules_that_there_are() {
    let (mysql, cache) = users::servers();
    let daemon = users::daemon(&mysql, &cache).unset("RULES");
    ends(&daemon, &["keys", "--suggest"], 1, &["Warm the cache"]);
    cache.run(("SET", "u:3", r#"{"id": 3, "email": "u3@example.com"}"#));
    let daemon = daemon.set("RULES", "// {ours}\n{\"users\": \"user:{id}\" /* kept */}");
    let rules = ends(&daemon, &["keys", "--suggest"], 0, &["// {ours}", "/* kept */"]).stdout;
    ends(&daemon.set("RULES", rules), &["explain", "users", "id=3"], 0, &["user:3", "u:3  cached"]);
}

#[test]
fn nothing_is_suggested_for_data_that_mentions_a_row() {
    let setup = format!("{LIBRARY}; CREATE TABLE carts (id INT PRIMARY KEY) SELECT id FROM lib_author");
    let (mysql, cache) = (MySql::shared(Flavour::main(), &setup), Redis::default());
    for n in 1..=25 {
        cache.run(("SET", format!("session:{n:032x}"), "x", "EX", 3600));
        cache.run(("SADD", format!("author:{n}:books"), format!("session:{n:032x}")));
        let token = json!({"id": n, "name": format!("Author number {n}"), "secret": "q7x1"});
        cache.run(("SET", format!("refresh:{n}"), token.to_string(), "EX", 3600));
        cache.run(("HSET", format!("author:{n}:tally"), "views", n * 3));
        cache.run(("SET", format!("cart:{n}"), "sku7x2"));
    }
    let daemon = Daemon::new(&mysql, &cache, "{}").unset("RULES");
    assert!(!ends(&daemon, &["keys", "--suggest"], 1, &[]).stdout.contains("found a row for"));
}
