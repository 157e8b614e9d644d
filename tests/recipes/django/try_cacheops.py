"""Tries recipes/django-cacheops.jsonc, and with CACHEOPS_INSIDEOUT the form of it that the manual gives."""

import os
import tempfile
from pathlib import Path

import rig
from cacheops import cached_as  # type: ignore[import-untyped]
from django.contrib.auth.models import User
from django.db.models import Q, Sum

import stock
from shop.models import Category, Product, Review, Tag
from stock import CATEGORIES, PRODUCTS, SLUGS, TAGS, UIDS, USERS, each

RECIPE = rig.RECIPES / "django-cacheops.jsonc"
INSIDE_OUT = {'"members"': '"key"', "|bool}": "|bool:False/True}", "userdata: (nil)": "None"}
products, reviews = Product.objects.order_by("pk"), Review.objects.order_by("pk")


def stars(pk: int) -> object:
    return cached_as(reviews.filter(product=pk), extra=pk)(lambda: reviews.filter(product=pk).aggregate(Sum("stars")))()


SITE = (
    each("user {}", USERS, lambda pk: User.objects.get(pk=pk))
    | each("category {}", CATEGORIES, lambda pk: Category.objects.get(pk=pk))
    | each("tag {}", TAGS, lambda pk: Tag.objects.get(pk=pk))
    | each("review {}", [2, 3], lambda pk: reviews.filter(pk=pk).first())
    | each("product {}", PRODUCTS, lambda pk: products.filter(pk=pk).first())
    | each("slug {}", SLUGS[:4], lambda slug: products.filter(slug=slug).first())
    | each("uid {}", UIDS[:4], lambda uid: products.filter(uid=uid).first())
    | each("products in {}", CATEGORIES, lambda pk: products.filter(category=pk))
    | each("active products in {}", CATEGORIES, lambda pk: products.filter(category=pk, active=True))
    | each("count of active={}", [False, True], lambda active: products.filter(active=active).count())
    | each("stars of {}", PRODUCTS[:12], stars)
    | each("reviews by {}", [*USERS, None], lambda pk: reviews.filter(author=pk))
    | each("tags of {}", [1, 5, 24], lambda pk: Product(pk=pk).tags.order_by("pk"))
    | each("products with tag {}", TAGS[:2], lambda pk: products.filter(tags=pk))
    | {
        "in": lambda: products.filter(pk__in=[2, 3]),
        "or": lambda: products.filter(Q(pk=4) | Q(slug="item-3")),
        "range": lambda: products.filter(price__gt=30),
        "JSON": lambda: products.filter(attrs__brand="Acme"),
        "join": lambda: reviews.filter(product__category=3),
        "all categories": lambda: Category.objects.order_by("pk"),
        "all users": lambda: User.objects.order_by("pk"),
        "all links": lambda: Product.tags.through.objects.count(),
    }
)


def rewritten(path: Path, words: dict[str, str]) -> Path:
    text = RECIPE.read_text()
    for old, new in words.items():
        text = text.replace(old, new)
    path.write_text(text)
    return path


def the_recipe(rules: Path) -> None:
    visitor = stock.open_shop()
    with rig.daemon(rules):
        stock.a_price_costs_only(
            SITE,
            {"product 1", "slug item-1", f"uid {UIDS[0]}", "products in 2", "active products in 2"}
            | {"count of active=True", "range", "JSON", "products with tag 1", "products with tag 2"},
        )
        stock.follows_all(SITE, stock.CHANGES)
    stock.a_sweep_takes_all_but_sessions(rules, SITE, visitor)


def the_commands(rules: Path, mistaken: Path | None) -> None:
    stock.open_shop()
    stock.answers(SITE)
    rig.unstale(rules, "check")
    if mistaken:
        rig.unstale(mistaken, "check", exits=1)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        other = Path(folder, "rules.jsonc")
        if os.environ["CACHEOPS"] == "insideout":
            the_recipe(rewritten(other, INSIDE_OUT))
            the_commands(other, None)
        else:
            the_recipe(RECIPE)
            the_commands(RECIPE, rewritten(other, {'"members"': '"key"'}))
