import os

import pymysql  # type: ignore[import-untyped]

# mysqlclient would need a C library, and the driver has no say in the keys.
pymysql.install_as_MySQLdb()

REDIS_URL = f"redis://127.0.0.1:{os.environ['REDIS_PORT']}"
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.mysql",
        "NAME": "shop",
        "USER": "root",
        "HOST": "127.0.0.1",
        "PORT": os.environ["MYSQL_PORT"],
    }
}
CACHES = {"default": {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": REDIS_URL}}
SESSION_ENGINE = "django.contrib.sessions.backends.cache"

INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth", "shop"]
# Making the tables from the models is much faster than replaying their history.
MIGRATION_MODULES = {"contenttypes": None, "auth": None}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"

SECRET_KEY = "for tests only"
ALLOWED_HOSTS = ["shop.example"]
ROOT_URLCONF = "shop.pages"
MIDDLEWARE = ["django.contrib.sessions.middleware.SessionMiddleware", "django.middleware.locale.LocaleMiddleware"]
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates"}]

if "CACHEOPS" in os.environ:
    INSTALLED_APPS.append("cacheops")
    CACHEOPS_REDIS = REDIS_URL
    CACHEOPS = {"shop.*": {"ops": "all", "timeout": 3600}, "auth.user": {"ops": "all", "timeout": 3600}}
    CACHEOPS_INSIDEOUT = os.environ["CACHEOPS"] == "insideout"
