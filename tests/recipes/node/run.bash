#!/usr/bin/env bash
# shellcheck disable=SC2154 # scripts/docs-rig.bash sets $scratch.

installs=()
for versions in older newer; do
  mkdir "$scratch/$versions"
  cp tests/recipes/node/{*.js,tsconfig.json,"$versions/package.json"} "$scratch/$versions"
  link_packages "tests/recipes/node/$versions" "$scratch/$versions" &
  installs+=($!)
done
link_packages tests/readers "$scratch"
for install in "${installs[@]}"; do wait "$install"; done
# Only the older set has every package that the code names: cache-manager needs Keyv 5.
lint_javascript "$scratch/older"
lint_python tests/recipes/node/try_node.py
timeout 120 python tests/recipes/node/try_node.py "$scratch"
