"""Tries the Keyv and TypeORM recipes. The argument is the folder in which run.bash installed the applications."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from rig import RECIPES, application_keys, daemon, empty_cache, follows, sql, start_afresh, sync, unstale

SCRATCH = Path(sys.argv[1])
Read = tuple[object, ...]
Ask = Callable[[Read], object]

TABLES = {
    "users": "name VARCHAR(40), email VARCHAR(40) UNIQUE, active BOOL DEFAULT 1, created_at DATETIME DEFAULT NOW()",
    "categories": "name VARCHAR(40)",
    "products": "name VARCHAR(40), category_id INT",
    "orders": "user_id INT, product_id INT, total DECIMAL(8, 2), KEY (product_id)",
    "reviews": "product_id INT, body TEXT",
}
ROWS = [
    "users (id, name, email) VALUES (1, 'Ann', 'Ann@x'), (2, 'Bob', 'bob@x'), (11, 'Kim', 'kim@x')",
    "categories VALUES (1, 'Tea'), (2, 'Cups')",
    "products VALUES (1, 'Sencha', 1), (11, 'Mug', 2)",
    "orders VALUES (1, 1, 1, 5), (2, 1, 1, 6), (3, 1, 1, 7), (4, 11, 11, 8), (5, 11, 11, 9)",
    "reviews VALUES (1, 1, 'Good'), (2, 11, 'Chipped')",
]

# Each read, and a change that its answer must follow.
KEYV: list[tuple[Read, str]] = [
    (("user", 1), "UPDATE users SET name = 'Anna' WHERE id = 1"),
    (("user", 3), "INSERT INTO users (id, name) VALUES (3, 'Cy')"),
    (("user", 3), "DELETE FROM users WHERE id = 3"),
    (("userByEmail", "ANN@x"), "UPDATE users SET email = 'anna@x' WHERE id = 1"),
    (("orders", 1, 1), "INSERT INTO orders VALUES (6, 1, 1, 10)"),
    (("orders", 1, 0), "UPDATE orders SET user_id = 2 WHERE id = 6"),
]
TYPEORM: list[tuple[Read, str]] = [
    *KEYV[:3],
    (("orders", 1), "UPDATE orders SET total = 70 WHERE id = 3"),
    (("orders", 1), "INSERT INTO orders VALUES (6, 1, 1, 10)"),
    (("orders", 1), "UPDATE products SET name = 'Matcha' WHERE id = 1"),
    (("product", 1), "UPDATE products SET category_id = 2 WHERE id = 1"),
    (("product", 12), "INSERT INTO products VALUES (12, 'Pot', 2)"),
    (("product", 1), "UPDATE categories SET name = 'Mugs' WHERE id = 2"),
    (("categories",), "INSERT INTO categories VALUES (3, 'Jars')"),
    (("reviews", 1), "INSERT INTO reviews VALUES (3, 1, 'Bitter')"),
    (("reviews", "1"), "DELETE FROM reviews WHERE id = 3"),
]

# Reads whose keys none of those changes may delete.
KEYV_BYSTANDERS: list[Read] = [("user", 11), ("userByEmail", "kim@x"), ("orders", 11, 0), ("session", "abc")]
TYPEORM_BYSTANDERS: list[Read] = [("user", 11), ("orders", 11), ("reviews", 11), ("reviews", "11")]

# The prefixes that docs/recipes/node.md lists.
KEYV_PREFIXES = [
    ("older", "cache-manager", "shop::"),
    ("older", "createKeyv", ""),
    ("older", "new Keyv", "keyv::keyv:"),
    ("older", "new Keyv, namespace", "shop::shop:"),
    ("newer", "createKeyv", ""),
    ("newer", "createKeyv, namespace", "shop::"),
    ("newer", "new Keyv", ""),
    ("newer", "new Keyv, namespace", "shop::"),
]


@contextmanager
def application(versions: str, *arguments: str) -> Iterator[Ask]:
    print(versions, *arguments, flush=True)
    start_afresh()
    sql(*(f"CREATE TABLE {name} (id INT PRIMARY KEY, {columns})" for name, columns in TABLES.items()))
    sql(*(f"INSERT INTO {rows}" for rows in ROWS))
    pipe = subprocess.PIPE
    with subprocess.Popen(["node", *arguments], cwd=SCRATCH / versions, stdin=pipe, stdout=pipe, text=True) as node:

        def ask(read: Read) -> object:
            assert node.stdin and node.stdout
            print(json.dumps(read), file=node.stdin, flush=True)
            return json.loads(node.stdout.readline())

        yield ask


def try_changes(ask: Ask, rules: Path, changes: list[tuple[Read, str]], bystanders: list[Read]) -> None:
    with daemon(rules):
        sync()
        for read in bystanders:
            ask(read)
        spared = application_keys()
        assert len(spared) >= len(bystanders)
        for read, change in changes:
            follows(f"{read}: {change}", partial(ask, read), change)
            assert spared <= application_keys(), f"{change} deleted {spared - application_keys()}"
    for read, _ in changes:
        ask(read)
    unstale(rules, "check")


def try_audit(ask: Ask, rules: Path, key: str) -> None:
    empty_cache()
    ask(("user", 2))
    before = ask(("user", 1))
    unstale(rules, "audit", "users")
    sql("UPDATE users SET name = 'Annie' WHERE id = 1")
    assert ask(("user", 1)) == before, "the application does not read from its cache"
    report = unstale(rules, "audit", "users", "--fix", exits=1)
    assert f"stale: {key}: differs in name" in report and "1 stale of 2 keys compared" in report, report
    assert ask(("user", 1)) != before


for versions, setup, prefix in KEYV_PREFIXES:
    rules = SCRATCH / "keyv.jsonc"
    rules.write_text((RECIPES / "keyv.jsonc").read_text().replace('"shop::', f'"{prefix}'))
    with application(versions, "keyv-app.js", setup) as ask:
        try_changes(ask, rules, KEYV, KEYV_BYSTANDERS)
        if setup in ("cache-manager", "createKeyv, namespace"):
            try_audit(ask, rules, "shop::user:1")

for versions in ("older", "newer"):
    with application(versions, "typeorm-app.js") as ask:
        try_changes(ask, RECIPES / "typeorm.jsonc", TYPEORM, TYPEORM_BYSTANDERS)
        try_audit(ask, RECIPES / "typeorm.jsonc", "user:1")
