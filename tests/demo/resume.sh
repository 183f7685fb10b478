#!/usr/bin/env bash
# resume.sh DEMO: a run that is killed and resumed ends with the bytes of an unbroken one.
set -euo pipefail

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
"$1" --checkpoint "$folder/unbroken" >/dev/null

# Once its reader is gone, the demo's next line of progress kills it.
"$1" --checkpoint "$folder/killed" | head -n 3 >/dev/null || true
"$1" --checkpoint "$folder/killed" >"$folder/log"
grep '^resumed after step [1-9]' "$folder/log"
diff -r "$folder/unbroken" "$folder/killed"
