"""Tries both WordPress recipes. Takes the folder with the unpacked packages, and one with an object-cache.php."""

import json
import re
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from changes import OF_THE_NETWORK, OF_USERS, ON_A_SITE, SITE_ROWS, USER_ROWS
from rig import (
    DATABASE,
    MYSQL_PORT,
    RECIPES,
    REDIS_PORT,
    application_keys,
    cache,
    daemon,
    empty_cache,
    follows,
    sql,
    start_afresh,
    sync,
    unstale,
)

PACKAGES, CONTENT = sys.argv[1:]
# WordPress's tables need it: they have zero dates, and text columns without a default.
LENIENT = "SET sql_mode = ''"
EVERYTHING = f"[{', '.join(expression for _, expression, _ in ON_A_SITE + OF_USERS)}]"

constants: dict[str, object] = {
    "ABSPATH": f"{PACKAGES}/usr/share/wordpress/",
    "WP_CONTENT_DIR": CONTENT,
    "DB_HOST": f"127.0.0.1:{MYSQL_PORT}",
    "DB_NAME": DATABASE,
    "DB_USER": "root",
    "DB_PASSWORD": "",
    "DB_CHARSET": "utf8mb4",
    "WP_REDIS_HOST": "127.0.0.1",
    "WP_REDIS_PORT": REDIS_PORT,
    "DISABLE_WP_CRON": True,
}
php = subprocess.Popen(
    [f"{PACKAGES}/run-php", Path(__file__).with_name("site.php")],
    stdin=subprocess.PIPE,
    stdout=subprocess.PIPE,
    text=True,
)


def ask(expression: str, path: str = "/", **more: object) -> object:
    assert php.stdin and php.stdout
    print(json.dumps([constants | more, path, expression]), file=php.stdin, flush=True)
    reply = php.stdout.readline()
    assert reply.startswith("["), f"{expression} failed: {reply}"
    value, printed = json.loads(reply)
    return printed and [value, printed] or value


def on(tables: str, statements: Sequence[str]) -> list[str]:
    return [LENIENT, *(statement.format(p=tables) for statement in statements)]


def follows_all(site: str, changes: Sequence[tuple[str, str, str]], path: str = "/", tables: str = "wp_") -> None:
    for what, expression, statement in changes:
        follows(f"{what} ({site})", partial(ask, expression, path), *on(tables, [statement]))


def keys_of(*prefixes: bytes) -> set[bytes]:
    return {key for key in application_keys() if key.startswith(prefixes)}


def warm(path: str = "/") -> None:
    for _ in range(2):
        # The first time, WordPress writes some rows itself.
        sync()
        ask(EVERYTHING, path)


def install() -> None:
    start_afresh()
    ask("$install()", WP_INSTALLING=True, WP_SITEURL="http://localhost")
    sql(*on("wp_", SITE_ROWS + USER_ROWS))
    empty_cache()


def keeps_transients(rules: Path, path: str, tables: str) -> None:
    ask("[set_transient('cart:1', 'figs'), set_site_transient('rates', [2], 600)]", path)
    # Without an object cache WordPress keeps transients in such rows, and a site may still have old ones.
    rows = "INSERT INTO {p}options (option_name) VALUES ('_transient_cart:1'), ('_site_transient_rates')"
    sql(*on(tables, [rows, "TRUNCATE {p}postmeta"]))
    sync()
    ask("get_post(101)", path)
    unstale(rules, "sweep")
    assert not cache.keys("*:posts:101"), "the sweep left a post"
    transients = ask("[get_transient('cart:1'), get_site_transient('rates')]", path)
    assert transients == ["figs", [2]], f"the transients are now {transients}"
    print("keeps transients", flush=True)


def proves(rules: Path, path: str, tables: str, key: str) -> None:
    """With no daemon: check and audit pass on a warm cache, and audit then finds a changed post."""
    ask(EVERYTHING, path)
    assert "\n0 problems" in unstale(rules, "check")
    unstale(rules, "audit")
    sql(f"UPDATE {tables}posts SET post_title = 'Unseen' WHERE ID = 101")
    stale = re.findall("^stale: (.*)", unstale(rules, "audit", exits=1), re.MULTILINE)
    assert stale == [f"{key}: differs in post_title"], stale
    print("check passes, and audit finds a stale post", flush=True)


def try_single_site() -> None:
    rules = RECIPES / "wordpress.jsonc"
    install()
    with daemon(rules):
        warm()
        others = {b"wp:posts:102", b"wp:post_meta:102", b"wp:category_relationships:102", b"wp:options:alloptions"}
        sql("UPDATE wp_posts SET post_excerpt = 'Ripe' WHERE ID = 101")
        sync()
        assert not others - application_keys(), "a post took other keys with it"

        follows_all("single site", ON_A_SITE + OF_USERS)
        keeps_transients(rules, "/", "wp_")
    proves(rules, "/", "wp_", "wp:posts:101")


def try_multisite() -> None:
    rules = RECIPES / "wordpress-multisite.jsonc"
    install()
    ask("$install_network()", WP_INSTALLING_NETWORK=True)
    constants.update(MULTISITE=True, SUBDOMAIN_INSTALL=False)
    empty_cache()
    ask("wpmu_create_blog('localhost', '/two/', 'Two', 1)")
    # A plugin's table that the wildcards fit too.
    sql("CREATE TABLE wp_2_aioseo_posts (id BIGINT PRIMARY KEY, post_id BIGINT)")
    with daemon(rules):
        # This site's tables are newer than the daemon.
        assert ask("wpmu_create_blog('localhost', '/three/', 'Three', 1)") == 3
        sql(*on("wp_2_", SITE_ROWS), *on("wp_3_", SITE_ROWS))
        sync()
        for path in "/", "/two/":
            warm(path)

        others = keys_of(b"1:", b"2:")
        assert {b"1:posts:101", b"2:posts:101"} <= others
        follows_all("site 3", ON_A_SITE, "/three/", "wp_3_")
        assert not others - application_keys(), "site 3 took other sites' keys with it"

        follows_all("main site", ON_A_SITE)
        keeps_transients(rules, "/two/", "wp_2_")
        follows_all("network", OF_USERS + OF_THE_NETWORK)
    proves(rules, "/three/", "wp_3_", "3:posts:101")


with php:
    try_single_site()
    print("WordPress", ask("$GLOBALS['wp_version']"), flush=True)
    try_multisite()
