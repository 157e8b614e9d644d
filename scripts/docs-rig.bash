#!/usr/bin/env bash
# Sourced by the checks that run code from the docs. Takes their argument, moves to the project's root, puts Python's
# packages on PATH, and makes $scratch, which goes on exit together with all that was started.

me=$(basename "$0")

fail() {
  echo "$me: $*" >&2
  exit 1
}

binary=${1:-${TEST_BINARY:-}}
[ -x "$binary" ] || fail "usage: scripts/$me BINARY, such as target/release/unstale"
binary=$(realpath "$binary")
cd "$(dirname "$0")/.." || exit

cache=${XDG_CACHE_HOME:-$HOME/.cache}/unstale
venv=$cache/python
scratch=$(mktemp -d)
started=()

clean_up() {
  local status=$?
  # Their data is thrown away, so there is no orderly shutdown to wait for.
  if [ ${#started[@]} -gt 0 ]; then
    { kill -KILL "${started[@]}" && wait "${started[@]}"; } 2>/dev/null || true
    [ $status = 0 ] || tail "$scratch"/*.log >&2
  fi
  rm -rf "$scratch"
}
trap clean_up EXIT

# block PAGE SECTION LANGUAGE: prints the section's code in that language.
block() {
  sed -n "/^## $2\$/,/^## /p" "$1" | sed -n "/^\`\`\`$3\$/,/^\`\`\`\$/{//!p}" | grep '' ||
    fail "$1 has no $3 under '$2'"
}

lint_python() {
  ruff check --quiet --no-cache --line-length=120 --select=E,F,I,B,UP,ANN "$@"
  ruff format --quiet --no-cache --line-length=120 --diff "$@"
  mypy --strict --no-error-summary --cache-dir="$venv/mypy" "$@"
}

# link_packages FOLDER APP: gives APP the packages of FOLDER/package.json, and puts Node on PATH.
link_packages() {
  local packages=$cache/npm/${1//\//-} node
  node=$(scripts/servers path node)
  PATH=$venv/bin:$(dirname "$node"):$PATH
  if ! cmp -s "$1/package.json" "$packages/installed"; then
    echo "$me: installing JavaScript packages into $packages" >&2
    rm -rf "$packages"
    mkdir -p "$packages"
    cp "$1/package.json" "$packages"
    npm install --prefix "$packages" --loglevel=error --ignore-scripts --no-audit --no-fund --no-package-lock >&2
    cp "$1/package.json" "$packages/installed"
  fi
  ln -sfn "$packages/node_modules" "$2/node_modules"
}

# lint_javascript APP: APP is a folder of $scratch with a tsconfig.json. The tools and ESLint's settings are those of
# tests/readers, put above APP, where it finds them.
lint_javascript() {
  link_packages tests/readers "$scratch"
  cp tests/readers/{package.json,eslint.config.js} "$scratch"
  (cd "$1" && "$scratch/node_modules/.bin/eslint" --max-warnings=0 . && "$scratch/node_modules/.bin/tsc")
}

# start NAME COMMAND…
start() {
  "${@:2}" >"$scratch/$1.log" 2>&1 &
  started+=($!)
}

# await WHAT COMMAND…: repeats the command until it succeeds.
await() {
  local deadline=$((SECONDS + 40))
  until "${@:2}" >/dev/null 2>&1; do
    kill -0 "${started[-1]}" 2>/dev/null || fail "$1 has ended"
    [ $SECONDS -lt $deadline ] || fail "$1 is not ready"
    sleep 0.2
  done
}

# Starts Redis, and MySQL with the account and the shop of migrations/.
start_servers() {
  local mysql redis sql
  scripts/servers prepare mysql84
  mysql=$(scripts/servers client mysql84)
  redis=$(scripts/servers client redis)
  read -r mysql_port redis_port http_port < <(python -c 'import socket
print(*(s.getsockname()[1] for s in [socket.create_server(("127.0.0.1", 0)) for _ in range(3)]))')
  sql=("$mysql" --no-defaults --host=127.0.0.1 --port="$mysql_port" --user=root)

  mkdir "$scratch/mysql" "$scratch/redis"
  start redis scripts/servers run redis "$scratch/redis" "$redis_port"
  await Redis "$redis" -p "$redis_port" PING
  start mysql scripts/servers run mysql84 "$scratch/mysql" "$mysql_port"
  await MySQL "${sql[@]}" --execute='DO 1'
  scripts/example-sql | "${sql[@]}"
}

# start_daemon RULES_FILE [SETTING=VALUE…]
start_daemon() {
  start unstale env -i UNSTALE_MYSQL_URL="mysql://unstale:unstale@127.0.0.1:$mysql_port/shop" \
    UNSTALE_REDIS_URL="redis://127.0.0.1:$redis_port" UNSTALE_RULES_FILE="$1" \
    UNSTALE_START_FROM=now UNSTALE_LISTEN="127.0.0.1:$http_port" "${@:2}" "$binary"
  await unstale curl --fail --noproxy '*' "http://127.0.0.1:$http_port/readyz"
}

if ! cmp -s tests/recipes/requirements.txt "$venv/installed"; then
  echo "$me: installing Python packages into $venv" >&2
  python3 -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet --no-compile --disable-pip-version-check -r tests/recipes/requirements.txt
  cp tests/recipes/requirements.txt "$venv/installed"
fi
PATH=$venv/bin:$PATH
