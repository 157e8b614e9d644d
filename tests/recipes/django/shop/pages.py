"""Template fragments and whole pages."""

from django.http import HttpRequest, HttpResponse
from django.template import Context, Template
from django.urls import path
from django.utils.translation import get_language
from django.views.decorators.cache import cache_page

from shop.models import Category, Product

# The querysets are lazy, so a cached fragment costs no query.
CARD = Template("{% load cache %}{% cache 3600 card pk %}{{ rows.first.price }}{% endcache %}")
MENU = Template("{% load cache %}{% cache 3600 menu %}{% for row in rows %}{{ row.name }} {% endfor %}{% endcache %}")


def card(pk: int) -> str:
    return CARD.render(Context({"pk": pk, "rows": Product.objects.filter(pk=pk)}))


def menu() -> str:
    return MENU.render(Context({"rows": Category.objects.order_by("pk")}))


@cache_page(3600, key_prefix="product")
def product(request: HttpRequest, pk: int) -> HttpResponse:
    prices = Product.objects.filter(pk=pk).values_list("price", flat=True)
    return HttpResponse(f"{get_language()}: {prices.first()}")


@cache_page(3600, key_prefix="catalog")
def catalog(request: HttpRequest) -> HttpResponse:
    slugs = Product.objects.order_by(request.GET["order"], "pk").values_list("slug", flat=True)
    return HttpResponse(" ".join(slugs))


urlpatterns = [path("products/<int:pk>/", product), path("products/", catalog)]
