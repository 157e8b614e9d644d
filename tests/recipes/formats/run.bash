#!/usr/bin/env bash

lint_python tests/recipes/formats/try_formats.py
timeout 120 python tests/recipes/formats/try_formats.py
