#!/usr/bin/env bash
# Django and cacheops come with ../requirements.txt. Settings are fixed in a process, so each set-up has its own.
(
  cd tests/recipes/django || exit
  export DJANGO_SETTINGS_MODULE=shop.settings
  try() { python -m django shell --no-imports --verbosity=0 --command="import $1; $1.main()"; }

  lint_python ./*.py shop/*.py
  try try_django
  CACHEOPS=sets try try_cacheops
  CACHEOPS=insideout try try_cacheops
)
