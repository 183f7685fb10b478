#!/usr/bin/env bash
# replay_mpi.sh FOLDER: trains on 3 ranks with sharded state, then resumes on 2 with replicated state.
set -euo pipefail

mpirun=$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../../scripts/mpirun.sh
cd "$1"
rm -f checkpoint
./replay_files write
"$mpirun" 3 ./replay_mpi sharded config.yaml params out checkpoint grads0 grads1
"$mpirun" 2 ./replay_mpi replicated config.yaml params out checkpoint grads2 grads3
cmp out.0 out.1
./replay_files check out.0
