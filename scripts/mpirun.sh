#!/usr/bin/env bash
# mpirun.sh RANKS PROGRAM [ARGUMENT...]
# Runs Open MPI on this machine only. There may be more ranks than cores, so a rank that waits yields its
# core, and each has one thread unless OMP_NUM_THREADS says otherwise.
set -euo pipefail

flags=(--oversubscribe --bind-to none --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo
  --mca mpi_yield_when_idle 1)
((EUID != 0)) || flags+=(--allow-run-as-root)
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-1} OPENBLAS_NUM_THREADS=1
exec mpirun "${flags[@]}" -n "$@"
