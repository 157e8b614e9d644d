#!/usr/bin/env bash
# MySQL's image runs this once, on an empty data directory.
bash /unstale/scripts/example-sql | MYSQL_PWD=${MYSQL_ROOT_PASSWORD:?} mysql --user=root
