"""What the recipes' tests share. scripts/check-recipes starts the servers, and names them in the environment."""

import os
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pymysql  # type: ignore[import-untyped]
import redis

RECIPES = Path(__file__).resolve().parents[2] / "recipes"
MYSQL_PORT, REDIS_PORT, HTTP_PORT = (int(os.environ[f"{name}_PORT"]) for name in ("MYSQL", "REDIS", "HTTP"))
DATABASE = "shop"
cache = redis.Redis("127.0.0.1", REDIS_PORT)


def sql(*statements: str) -> list[tuple[object, ...]]:
    """Runs them as root, behind the application's back. Returns the last one's rows."""
    with pymysql.connect(host="127.0.0.1", port=MYSQL_PORT, user="root", database=DATABASE, autocommit=True) as mysql:
        cursor = mysql.cursor()
        for statement in statements:
            cursor.execute(statement)
        return list(cursor.fetchall())


def start_afresh() -> None:
    sql(f"DROP DATABASE {DATABASE}", f"CREATE DATABASE {DATABASE}")
    cache.flushall()


def environment(rules: Path | None, settings: dict[str, str]) -> dict[str, str]:
    defaults = {
        "MYSQL_URL": f"mysql://unstale:unstale@127.0.0.1:{MYSQL_PORT}/{DATABASE}",
        "REDIS_URL": f"redis://127.0.0.1:{REDIS_PORT}",
        "RULES_FILE": str(rules or ""),
        "LISTEN": f"127.0.0.1:{HTTP_PORT}",
        "START_FROM": "now",
        # One change's later deletes could pass for the next change's first.
        "SECOND_DELETE_AFTER": "off",
        "WATCH_FOR": "off",
    }
    return {f"UNSTALE_{name}": value for name, value in (defaults | settings).items()}


def unstale(rules: Path | None, *arguments: str, exits: int = 0, **settings: str) -> str:
    """Runs a command, and returns its output. Settings are named without their prefix."""
    command = [os.environ["TEST_BINARY"], *arguments]
    result = subprocess.run(command, env=environment(rules, settings), capture_output=True, text=True, timeout=60)
    assert result.returncode == exits, f"unstale {arguments} gave {result.returncode}:\n{result.stdout}{result.stderr}"
    return result.stdout


def get(path: str) -> None:
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{HTTP_PORT}{path}").close()


def sync() -> None:
    get("/sync?timeout=20s")


@contextmanager
def daemon(rules: Path, **settings: str) -> Iterator[None]:
    process = subprocess.Popen([os.environ["TEST_BINARY"]], env=environment(rules, {"LOG": "warn"} | settings))
    try:
        deadline = time.monotonic() + 30
        while True:
            try:
                get("/readyz")
                break
            except OSError:
                assert process.poll() is None and time.monotonic() < deadline, "the daemon is not ready"
                time.sleep(0.05)
        yield
    finally:
        process.terminate()
        process.wait()


def follows(what: str, answer: Callable[[], object], *change: str) -> None:
    """Asserts that the application's answer, once cached, changes with the rows, to what an empty cache gives."""
    # The application's own writes may still have deletes on their way.
    answer()
    sync()
    before = answer()
    cached = application_keys()
    sql(*change)
    sync()
    assert cached - application_keys(), f"{what}: no cached key was deleted, so this shows nothing"
    after = answer()
    set_aside = {key: (cache.dump(key), cache.pttl(key)) for key in application_keys()}
    empty_cache()
    truth = answer()
    assert truth != before, f"{what}: the change does not show in the answer {truth!r}"
    if isinstance(after, dict) and isinstance(truth, dict):
        # Of many answers, show only the wrong ones.
        right = [name for name in after if name in truth and after[name] == truth[name]]
        after, truth = ({name: it[name] for name in it if name not in right} for it in (after, truth))
    assert after == truth, f"{what}: the application says {after!r}, and not {truth!r}"
    empty_cache()
    for key, (value, ttl) in set_aside.items():
        if value is not None:
            cache.restore(key, max(ttl, 0), value)
    print(f"follows {what}", flush=True)


def application_keys() -> set[bytes]:
    return {key for key in cache.scan_iter(count=1000) if not key.startswith(b"unstale:")}


def empty_cache() -> None:
    if keys := application_keys():
        cache.delete(*keys)
