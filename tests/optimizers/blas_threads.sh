#!/usr/bin/env bash
# blas_threads.sh OPTIMIZERS_TEST
# A BLAS reads its thread count when it is loaded, so each count needs a process of its own.
set -euo pipefail

norms_on() {
  OPENBLAS_NUM_THREADS=$2 MKL_NUM_THREADS=$2 OPTX_PRINT_NORMS=1 "$1" '[blas_threads]' | grep '^norm'
}
one=$(norms_on "$1" 1)
several=$(norms_on "$1" 4)
diff <(echo "$one") <(echo "$several")
