"""Tries Django's recipe. scripts/check-recipes starts the servers and supplies the recipe, from docs/recipes.md.

Usage: try_django.py MYSQL_PORT REDIS_PORT migrate|check
"""

import sys
import time
from collections.abc import Callable

import django
import pymysql  # type: ignore[import-untyped]
from django.conf import settings
from django.core.management import call_command


def configure(mysql_port: str, redis_port: str) -> None:
    # mysqlclient would need a C library, and the driver has no say in the keys.
    pymysql.install_as_MySQLdb()
    database = {"NAME": "shop", "USER": "root", "HOST": "127.0.0.1", "PORT": mysql_port}
    cache = {"LOCATION": f"redis://127.0.0.1:{redis_port}"}
    settings.configure(
        INSTALLED_APPS=["django.contrib.contenttypes", "django.contrib.auth"],
        DATABASES={"default": {"ENGINE": "django.db.backends.mysql", **database}},
        CACHES={"default": {"BACKEND": "django.core.cache.backends.redis.RedisCache", **cache}},
    )
    django.setup()


def check() -> None:
    # Models can be imported only once Django is set up.
    from django.contrib.auth.models import User
    from django.core.cache import cache
    from django.db import connection
    from recipe import get_user

    def name() -> str | None:
        user = get_user(1)
        return user.username if user else None

    def stays_cached() -> bool:
        name()
        time.sleep(0.1)
        return bool(cache.has_key("user:1"))

    def shows(what: str, write: Callable[[], object], expected: str | None) -> None:
        assert name() != expected
        # A value that the key held before a recent change looks like a late write, so its first two fills are deleted.
        assert any(stays_cached() for _ in range(4)), "the recipe caches nothing"
        write()
        deadline = time.monotonic() + 10
        while name() != expected:
            assert time.monotonic() < deadline, f"after {what}, the cache still says {name()!r}"
            time.sleep(0.01)
        print(f"Django: the cache follows {what}")
        # Else this write's second delete could pass for the next one's first.
        time.sleep(1.3)

    def sql(statement: str) -> None:
        with connection.cursor() as cursor:
            cursor.execute(statement)

    bystanders = {"user:1:cart": "full", "user:session": "open"}
    cache.set_many(bystanders)
    users = User.objects

    shows("bulk_create()", lambda: users.bulk_create([User(pk=1, username="created")]), "created")
    shows("save()", User(pk=1, username="saved").save, "saved")
    shows("update()", lambda: users.update(username="updated"), "updated")
    shows("raw SQL", lambda: sql("UPDATE auth_user SET username = 'raw'"), "raw")
    shows("delete()", users.all().delete, None)
    shows("create()", lambda: users.create(pk=1, username="again"), "again")
    shows("the flush command", lambda: call_command("flush", interactive=False), None)

    assert cache.get_many(bystanders) == bystanders, "keys that only share the rule's prefix were deleted"


if __name__ == "__main__":
    mysql_port, redis_port, action = sys.argv[1:]
    configure(mysql_port, redis_port)
    if action == "migrate":
        call_command("migrate", verbosity=0)
    else:
        check()
