from django.contrib.auth.models import User
from django.db import models


class Category(models.Model):
    name = models.CharField(max_length=50)


class Tag(models.Model):
    name = models.CharField(max_length=50)


class Product(models.Model):
    category = models.ForeignKey(Category, models.CASCADE)
    slug = models.SlugField(unique=True)
    uid = models.UUIDField(unique=True)
    price = models.DecimalField(max_digits=8, decimal_places=2)
    active = models.BooleanField()
    created = models.DateTimeField()
    attrs = models.JSONField()
    tags = models.ManyToManyField(Tag)


class Review(models.Model):
    product = models.ForeignKey(Product, models.CASCADE)
    author = models.ForeignKey(User, models.CASCADE, null=True)
    stars = models.IntegerField()
