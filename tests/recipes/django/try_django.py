"""Tries recipes/django.jsonc on Django's own cache, and the commands that find and prove such rules."""

import json
import re
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import rig
from django.contrib.auth.models import User
from django.core.cache import cache
from django.core.management import call_command
from django.test import Client

import stock
from shop import pages
from shop.models import Category, Product, Review, Tag
from stock import BRANDS, CATEGORIES, DAYS, PRODUCTS, SLUGS, TAGS, UIDS, USERS, each

RECIPE = rig.RECIPES / "django.jsonc"
products, reviews, browser = Product.objects.order_by("pk"), Review.objects.order_by("pk"), Client()


def cached(key: str, values: Iterable[object], load: Callable[[Any], object]) -> dict[str, Callable[[], object]]:
    return each(key, values, lambda value: cache.get_or_set(key.format(value), partial(load, value), 3600))


def page(path: str, language: str = "en") -> bytes:
    response = browser.get(path, secure=True, headers={"host": "shop.example", "accept-language": language})
    assert response.status_code == 200
    return response.content


ROWS_AND_LISTS = (
    cached("user:{}", USERS, lambda pk: User.objects.filter(pk=pk).first())
    | cached("category:{}", CATEGORIES, lambda pk: Category.objects.filter(pk=pk).first())
    | cached("product:{}", PRODUCTS, lambda pk: products.filter(pk=pk).first())
    | cached("product:slug:{}", SLUGS, lambda slug: products.filter(slug=slug).first())
    | cached("p:{}", UIDS, lambda uid: products.filter(uid=uid).first())
    | cached("category:{}:products", CATEGORIES, lambda pk: list(products.filter(category=pk)))
    | cached("category:{}:prices", CATEGORIES, lambda pk: list(products.filter(category=pk).values("slug", "price")))
    | cached("product:{}:reviews", PRODUCTS, lambda pk: reviews.filter(product=pk))
    | cached("user:{}:review_ids", USERS, lambda pk: list(reviews.filter(author=pk).values_list("pk", flat=True)))
)
SITE = (
    ROWS_AND_LISTS
    | cached("products:day:{}", DAYS, lambda day: list(products.filter(created__date=day)))
    | cached("products:active:{}", [False, True], lambda active: products.filter(active=active).count())
    | cached("products:brand:{}", BRANDS, lambda brand: list(products.filter(attrs__brand=brand)))
    | cached("product:{}:tags", PRODUCTS, lambda pk: list(Tag.objects.filter(product=pk).order_by("pk")))
    | cached("tag:{}:products", TAGS, lambda pk: list(products.filter(tags=pk)))
    | each("card {}", PRODUCTS, pages.card)
    | {"menu": pages.menu}
    | each("page {} in English", PRODUCTS[:6], lambda pk: page(f"/products/{pk}/"))
    | each("page {} in German", PRODUCTS[:6], lambda pk: page(f"/products/{pk}/", "de"))
    | each("catalog by {}", ["price", "slug"], lambda order: page(f"/products/?order={order}"))
)


def warm_site() -> Client:
    visitor = stock.open_shop()
    stock.answers(SITE)
    return visitor


def the_recipe() -> None:
    visitor = warm_site()
    with rig.daemon(RECIPE):
        stock.a_price_costs_only(
            SITE,
            {"product:1", "product:slug:item-1", f"p:{UIDS[0]}", "category:2:products", "category:2:prices"}
            | {"products:day:2025-03-02", "products:brand:Bolt", "tag:2:products", "tag:4:products", "card 1"}
            | {"page 1 in English", "page 1 in German", "catalog by price", "catalog by slug"},
        )
        stock.follows_all(SITE, stock.CHANGES)
    stock.a_sweep_takes_all_but_sessions(RECIPE, SITE, visitor)


def writes_by_the_orm() -> None:
    visitor = stock.open_shop()
    bystanders = {"user:9:cart": "full", "user:session": "open"}
    cache.set_many(bystanders)
    users = User.objects.filter(pk=9)
    writes: list[tuple[Callable[[], object], str | None]] = [
        (lambda: users.bulk_create([User(pk=9, username="created")]), "created"),
        (User(pk=9, username="saved").save, "saved"),
        (lambda: users.update(username="updated"), "updated"),
        (users.delete, None),
        (lambda: users.create(pk=9, username="again"), "again"),
        (lambda: call_command("flush", interactive=False), None),
    ]
    with rig.daemon(RECIPE):
        for write, name in writes:
            cache.get_or_set("user:9", users.first)
            assert cache.has_key("user:9")
            write()
            rig.sync()
            assert getattr(cache.get_or_set("user:9", users.first), "username", None) == name
    assert cache.get_many(bystanders) == bystanders, "keys that only share a rule's prefix were deleted"
    assert "_auth_user_id" in visitor.session, "the visitor was logged out"
    print("follows the ORM's writes")


def check_tells_rules_that_no_row_gives(rules: Path) -> None:
    warm_site()
    rig.unstale(RECIPE, "check")
    for right, wrong in [
        (":1:p:{uid|uuid}", ":1:p:{uid}"),
        ({"key": ":1:template.cache.card.{h|md5}", "let": {"h": "{id}:"}}, ":1:template.cache.card.{id|md5}"),
    ]:
        for rule, exits in [(right, 0), (wrong, 1)]:
            rules.write_text(json.dumps({"shop_product": rule}))
            rig.unstale(rules, "check", exits=exits)


def suggested_rules_work(rules: Path) -> None:
    visitor = warm_site()
    rules.write_text(rig.unstale(None, "keys", "--suggest"))
    assert "sessions" not in re.sub(r"(?m)^\s*//.*", "", rules.read_text()), rules.read_text()
    with rig.daemon(rules):
        stock.follows_all(ROWS_AND_LISTS, {what: sql for what, sql in stock.CHANGES.items() if "tag" not in what})
    stock.a_sweep_takes_all_but_sessions(rules, ROWS_AND_LISTS, visitor)


def audit_finds_a_missed_change() -> None:
    warm_site()
    rig.unstale(RECIPE, "audit")
    rig.sql("UPDATE shop_product SET price = 77 WHERE id = 7")
    stale = {it["key"] for it in json.loads(rig.unstale(RECIPE, "audit", "--json", exits=1))["stale"]}
    assert stale == {":1:product:7", ":1:product:slug:item-7", f":1:p:{UIDS[6]}"}, stale


def main() -> None:
    the_recipe()
    writes_by_the_orm()
    with tempfile.TemporaryDirectory() as folder:
        check_tells_rules_that_no_row_gives(Path(folder, "rules.jsonc"))
        suggested_rules_work(Path(folder, "rules.jsonc"))
    audit_finds_a_missed_change()
