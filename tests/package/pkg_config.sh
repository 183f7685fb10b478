#!/usr/bin/env bash
# pkg_config.sh LIBRARY_FOLDER SOURCE PROGRAM COMPILER [FLAG...]
# Builds and runs a program with only what the installed pkg-config file says.
set -euo pipefail

read -ra flags <<<"$(PKG_CONFIG_PATH=$1/pkgconfig:${PKG_CONFIG_PATH:-} pkg-config --cflags --libs optx)"
"${@:4}" -std=c++20 "$2" "${flags[@]}" -Wl,-rpath,"$1" -o "$3"
"$3"
