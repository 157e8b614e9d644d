"""The shop's rows, the changes to them, and what both set-ups must do."""

import uuid
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path
from typing import Any

import rig
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection
from django.db.models import Model, QuerySet
from django.test import Client
from django.test.utils import CaptureQueriesContext

from shop.models import Category, Product, Review, Tag

Reads = Mapping[str, Callable[[], object]]

PRODUCTS, CATEGORIES, TAGS, USERS, REVIEWS = (range(1, count + 1) for count in (24, 6, 5, 8, 40))
SLUGS = [f"item-{pk}" for pk in PRODUCTS]
UIDS = [uuid.uuid5(uuid.NAMESPACE_OID, slug) for slug in SLUGS]
DAYS = [date(2025, 3, day) for day in (1, 2, 3, 4)]
BRANDS = ["Acme", "Bolt", "Café"]

# In this order, each one shows on the site.
CHANGES = {
    "a price": "UPDATE shop_product SET price = 99 WHERE id = 2",
    "a slug": "UPDATE shop_product SET slug = 'renamed' WHERE id = 3",
    "a move to other lists": "UPDATE shop_product SET category_id = 1, active = 0, created = '2025-03-04 23:59:59',"
    " attrs = JSON_SET(attrs, '$.brand', 'Café') WHERE id = 4",
    "a new product": f"INSERT INTO shop_product SET id = 25, category_id = 2, slug = 'item-3', uid = '{'a' * 32}',"
    " price = 5, active = 1, created = '2025-03-01', attrs = JSON_OBJECT('brand', 'Acme')",
    "a deleted product": "DELETE FROM shop_product WHERE id = 23",
    "a category's name": "UPDATE shop_category SET name = 'renamed' WHERE id = 2",
    "a user's name": "UPDATE auth_user SET username = 'renamed' WHERE id = 2",
    "a review's stars": "UPDATE shop_review SET stars = 0 WHERE id = 2",
    "a review's product and author": "UPDATE shop_review SET product_id = 9, author_id = 7 WHERE id = 3",
    "a review without an author": "INSERT INTO shop_review SET product_id = 5, stars = 1",
    "a tag's name": "UPDATE shop_tag SET name = 'renamed' WHERE id = 2",
    "a tag put on a product": "INSERT INTO shop_product_tags SET product_id = 24, tag_id = 1",
    "a tag taken off": "DELETE FROM shop_product_tags WHERE product_id = 5",
    "a TRUNCATE": "TRUNCATE shop_review",
}


def open_shop() -> Client:
    """Makes the tables and their rows anew. Returns a visitor who is logged in."""
    connection.close()
    rig.start_afresh()
    call_command("migrate", run_syncdb=True, verbosity=0)
    users = User.objects.bulk_create(User(pk=pk, username=f"user{pk}") for pk in USERS)
    Category.objects.bulk_create(Category(pk=pk, name=f"category {pk}") for pk in CATEGORIES)
    Tag.objects.bulk_create(Tag(pk=pk, name=f"tag {pk}") for pk in TAGS)
    Product.objects.bulk_create(
        Product(
            pk=pk,
            category_id=CATEGORIES[pk % 6],
            slug=slug,
            uid=uid,
            price=10.5 + pk,
            active=pk % 5 != 0,
            created=datetime(2025, 3, DAYS[pk % 4].day, pk - 1, tzinfo=UTC),
            attrs={"brand": BRANDS[pk % 3], "weight": pk},
        )
        for pk, slug, uid in zip(PRODUCTS, SLUGS, UIDS, strict=True)
    )
    # The last products have neither tags nor reviews.
    links = Product.tags.through
    links.objects.bulk_create(links(product_id=pk, tag_id=TAGS[(pk + n) % 5]) for pk in PRODUCTS[:20] for n in (0, 2))
    Review.objects.bulk_create(
        Review(pk=pk, product_id=PRODUCTS[pk * 7 % 20], author_id=USERS[pk % 8], stars=pk % 5 + 1) for pk in REVIEWS
    )
    for user in users:
        visitor = Client()
        visitor.force_login(user)
    return visitor


def each(name: str, values: Iterable[object], read: Callable[[Any], object]) -> dict[str, Callable[[], object]]:
    return {name.format(value): partial(read, value) for value in values}


def contents(value: object) -> object:
    """Models compare by their primary key alone, and querysets by identity."""
    if isinstance(value, Model):
        return {name: it for name, it in vars(value).items() if not name.startswith("_")}
    return [contents(it) for it in value] if isinstance(value, list | QuerySet) else value


def answers(reads: Reads) -> dict[str, object]:
    return {name: contents(read()) for name, read in reads.items()}


def misses(reads: Reads) -> set[str]:
    """The reads that go to MySQL."""
    missed = set()
    for name, read in reads.items():
        with CaptureQueriesContext(connection) as queries:
            contents(read())
        if queries:
            missed.add(name)
    return missed


def follows_all(reads: Reads, changes: Mapping[str, str]) -> None:
    answers(reads)
    assert not (missed := misses(reads)), f"{missed} are not cached"
    for what, change in changes.items():
        rig.follows(what, partial(answers, reads), change)


def a_price_costs_only(reads: Reads, expected: set[str]) -> None:
    answers(reads)
    rig.sql("UPDATE shop_product SET price = 1 WHERE id = 1")
    rig.sync()
    assert (missed := misses(reads)) == expected, f"too many: {missed - expected}; too few: {expected - missed}"


def a_sweep_takes_all_but_sessions(rules: Path, reads: Reads, visitor: Client) -> None:
    answers(reads)
    rig.unstale(rules, "sweep")
    assert not (kept := set(reads) - misses(reads)), f"the sweep left {kept}"
    assert "_auth_user_id" in visitor.session, "the visitor was logged out"
