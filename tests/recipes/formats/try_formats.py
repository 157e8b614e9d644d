"""Tries the recipes that come from a framework's source alone, on keys that are spelled as that source spells them."""

from hashlib import sha1

from rig import RECIPES, application_keys, cache, daemon, sql, start_afresh, sync

SHOP = [
    "CREATE TABLE users (id INT PRIMARY KEY, name VARCHAR(40) NOT NULL UNIQUE, email VARCHAR(40) UNIQUE,"
    " card_number BIGINT UNIQUE, city VARCHAR(40))",
    "CREATE TABLE products (id INT PRIMARY KEY, price INT)",
    "CREATE TABLE orders (id INT PRIMARY KEY, user_id INT)",
    "CREATE TABLE order_items (id INT PRIMARY KEY, order_id INT, product_id INT, UNIQUE (order_id, product_id))",
    "INSERT INTO users VALUES (1, 'bob', 'bob@example.com', 42, 'Oslo'), (11, 'kim', 'kim@example.com', 43, 'Rome')",
    "INSERT INTO products VALUES (1, 5)",
    "INSERT INTO orders VALUES (1, 1), (2, 11)",
    "INSERT INTO order_items VALUES (1, 1, 1), (2, 2, 1)",
]
NEW_CITY = "UPDATE users SET city = 'Bern' WHERE id = 1"
NEW_ORDER = "INSERT INTO orders VALUES (3, 1)"

LARAVEL = "laravel-database-laravel-cache-"
USERS, ITEMS = "cache:shop:users:", "cache:shop:orderItems:"
tags_of: dict[str, list[str]] = {}


def tagged(name: str, *tags: str) -> str:
    """The key of Laravel's Cache::tags(tags)->put(name)."""
    sets = [f"tag:{tag}:entries" for tag in tags]
    key = f"{LARAVEL}{sha1('|'.join(sets).encode()).hexdigest()}:{name}"
    tags_of[key] = sets
    return key


# Each recipe's changes in turn, with the keys that each must delete. All the recipe's other keys must stay.
CHANGES = {
    "spring": {NEW_CITY: ["users::1"], NEW_ORDER: ["userOrders::1"], "TRUNCATE orders": ["userOrders::1"]},
    "rails": {NEW_CITY: ["users/1"], NEW_ORDER: ["users/1/orders"], "TRUNCATE orders": ["users/1/orders"]},
    "laravel": {
        NEW_CITY: [f"{LARAVEL}user:1"],
        NEW_ORDER: [tagged("total", "orders:1"), tagged("recent", "orders:1", "products")],
        "UPDATE products SET price = 6": [tagged("cheapest", "products"), tagged("recent", "orders:1", "products")],
        "DELETE FROM orders WHERE id = 2": [tagged("total", "orders:11")],
        "TRUNCATE orders": [
            tagged("total", "orders:1"),
            tagged("total", "orders:11"),
            tagged("recent", "orders:1", "products"),
        ],
    },
    "go-zero": {
        NEW_CITY: [USERS + "id:1"],
        "UPDATE users SET name = 'rob' WHERE id = 1": [USERS + "id:1", USERS + "name:bob", USERS + "name:rob"],
        "UPDATE users SET email = NULL WHERE id = 1": [USERS + "id:1", USERS + "email:{bob@example.com true}"],
        "UPDATE users SET email = 'r@x' WHERE id = 1": [USERS + "id:1", USERS + "email:{r@x true}"],
        "UPDATE users SET card_number = NULL WHERE id = 1": [USERS + "id:1", USERS + "cardNumber:{42 true}"],
        "DELETE FROM order_items WHERE id = 1": [ITEMS + "id:1", ITEMS + "orderId:productId:1:1"],
        "INSERT INTO order_items VALUES (3, 1, 11)": [ITEMS + "id:3", ITEMS + "orderId:productId:1:11"],
    },
}
BYSTANDERS = {
    "spring": ["users::11", "userOrders~lock", "spring:session:sessions:1"],
    "rails": ["users/11", "users/1/cart", "users/new/orders"],
    "laravel": [f"{LARAVEL}user:11", tagged("total", "orders:drafts"), "laravel-database-queues:default"],
    "go-zero": [USERS + "id:11", USERS + "email:{kim@example.com true}", USERS + "email:{ false}", ITEMS + "id:2"],
}

for recipe, changes in CHANGES.items():
    start_afresh()
    sql(*SHOP)
    keys = set(BYSTANDERS[recipe]).union(*changes.values())
    with daemon(RECIPES / f"{recipe}.jsonc"):
        for change, stale in changes.items():
            sync()
            for key in keys:
                for tag in tags_of.get(key, []):
                    cache.zadd(LARAVEL + tag, {key.removeprefix(LARAVEL): -1})
                cache.set(key, "old")
            sql(change)
            sync()
            deleted = keys - {key.decode() for key in application_keys()}
            assert deleted == set(stale), f"{recipe}: {change} deleted {deleted}, and not {stale}"
            print(f"{recipe} follows {change}", flush=True)
