#!/usr/bin/env bash
# WORDPRESS_SUITE names the Debian release whose WordPress is tried. OBJECT_CACHE may name the plugin's own drop-in.
# shellcheck disable=SC2154 # scripts/docs-rig.bash sets $cache and $scratch.

suite=${WORDPRESS_SUITE:-trixie}
wordpress=$cache/wordpress-$suite

# in_suite SUITE apt-get|apt-cache ARGUMENT…: with lists of its own, which leave the machine's as they are.
in_suite() {
  local lists=$scratch/apt-$1 mirror
  local options=(-qq -o APT::Sandbox::User="$(id -un)" -o Dir::Etc::SourceList="$lists.list" -o Dir::Etc::SourceParts=-
    -o Dir::State::Lists="$lists" -o Dir::State::Status=/dev/null -o Dir::Cache="$lists")
  if [ ! -d "$lists" ]; then
    # shellcheck disable=SC2016 # The variable is apt's.
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | sed -n 1p)
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg target=Packages] $mirror $1 main" >"$lists.list"
    mkdir -p "$lists/partial"
    apt-get "${options[@]}" update
  fi
  "$2" "${options[@]}" "${@:3}"
}

# Installing the packages would start Apache and a timer, so they are only unpacked.
unpack_wordpress() (
  rm -rf "$wordpress"
  mkdir -p "$wordpress"
  cd "$wordpress" || exit
  in_suite "$suite" apt-get download wordpress
  # PHP must fit this machine's libraries.
  own=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  php=$(in_suite "$own" apt-cache depends php-cli | grep -o 'php[0-9][0-9.]*' | sort -u)
  in_suite "$own" apt-get download "$php"-{cli,common,opcache,mysql,redis,igbinary,xml} php-codesniffer \
    libargon2-1 libsodium23
  for package in *.deb; do dpkg-deb --extract "$package" .; done
  rm ./*.deb

  {
    printf '%s\n' "extension_dir=$(echo "$PWD"/usr/lib/php/2*)" zend_extension=opcache opcache.enable_cli=1
    printf '%s\n' display_errors=stderr
    printf 'extension=%s\n' ctype tokenizer mysqlnd mysqli igbinary redis xml simplexml xmlwriter
  } >php.ini
  cat >run-php <<END
#!/bin/sh
LD_LIBRARY_PATH='$(echo "$PWD"/usr/lib/*-linux-*)' PHP_INI_SCAN_DIR= exec '$PWD/usr/bin/$php' -c '$PWD/php.ini' "\$@"
END
  chmod +x run-php
)

if [ ! -x "$wordpress/run-php" ]; then
  echo "$me: unpacking WordPress and PHP into $wordpress" >&2
  unpack_wordpress >&2
fi

lint_python tests/recipes/wordpress/*.py
for file in tests/recipes/wordpress/*.php; do "$wordpress/run-php" -l "$file" >/dev/null; done
"$wordpress/run-php" -d include_path="$wordpress/usr/share/php" "$wordpress/usr/bin/phpcs" -q --standard=PSR12 \
  tests/recipes/wordpress/*.php

mkdir "$scratch/wp-content"
cp "${OBJECT_CACHE:-tests/recipes/wordpress/object-cache.php}" "$scratch/wp-content/object-cache.php"
timeout 300 python tests/recipes/wordpress/try_wordpress.py "$wordpress" "$scratch/wp-content"
