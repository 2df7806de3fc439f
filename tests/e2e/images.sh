# shellcheck shell=bash disable=SC2154 # install.sh sets the variables.
# Functions that put a container image together from files, with no Docker daemon.

node_root=$cache/e2e/node-root
library_directory=usr/lib/x86_64-linux-gnu
# A dozen nodes share a few cores. With Go's defaults they spend much of that time waking threads and collecting garbage.
image_env='"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin","GOMAXPROCS=1","GOGC=200"'

# Starts an empty file system for an image in $root.
new_root() {
  root=$cache/e2e/work/root
  rm -rf "$root"
  mkdir -p "$root"
}

# add SOURCE PATH_IN_IMAGE
add() {
  install -D "$1" "$root/$2"
}

# Go programs keep their stack traces without the symbol table, which is a third of their size.
add_stripped() {
  install -D --strip "$1" "$root/$2"
}

add_shell() {
  add "$bin/busybox" bin/busybox
  for applet in sh cp mkdir cat grep sleep; do ln -s busybox "$root/bin/$applet"; done
}

# add_script PATH_IN_IMAGE LINE...
add_script() {
  printf '%s\n' '#!/bin/sh' "${@:2}" | install -D /dev/stdin "$root/$1"
}

# Adds the libraries that these programs link to, taken from the node's Debian.
add_libraries() {
  local program library libraries=$node_root/$library_directory
  add "$libraries/ld-linux-x86-64.so.2" lib64/ld-linux-x86-64.so.2
  for program in "$@"; do
    for library in $("$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" --list "$program" | awk '$2 == "=>" { print $3 }'); do
      add "$library" "$library_directory/${library##*/}"
    done
  done
}

# pack ARCHIVE IMAGE [CONFIG_FIELDS] [QUOTED_VARIABLE]
pack() {
  mkdir -p "$(dirname "$1")"
  "$tests/../scripts/pack-image.sh" "$root" "$2" "$1" "{\"Env\":[$image_env${4:+,$4}]${3:+,$3}}"
}
