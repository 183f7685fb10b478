#!/usr/bin/env bash
# splats.sh SPLATS: the picture comes out well, and the same after a kill.
set -euo pipefail

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
"$1" --steps 1400 --output "$folder/unbroken.png" >"$folder/log"
grep -E '^wrote .*: (2[7-9]|3[0-9])\.[0-9] dB' "$folder/log"

# Once its reader is gone, the next line of progress kills it.
run=("$1" --steps 1400 --output "$folder/killed.png" --checkpoint "$folder/run")
"${run[@]}" | head -n 3 >/dev/null || true
"${run[@]}" >"$folder/log"
grep '^resumed after step [1-9]' "$folder/log"
cmp "$folder/unbroken.png" "$folder/killed.png"

"$1" --steps 200 --picture "$folder/killed.png" --output "$folder/again.png" | grep '^wrote'
if "$1" --picture "$0" 2>"$folder/log"; then exit 1; fi
grep 'expected a picture' "$folder/log"
