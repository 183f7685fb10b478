#!/usr/bin/env bash
# replay.sh FOLDER: runs each mode of replay.cpp. The three ways to train must give the same bytes.
set -euo pipefail

cd "$1"
./replay_files write
for mode in update step resume; do
  ./replay "$mode" config.yaml params "$mode.out" grads{0,1,2,3}.2
done
./replay_files check step.out
cmp update.out step.out
cmp resume.out step.out

echo 'sgd: {learning_rate: {linear_schedule: {init_value: 1, end_value: 0, transition_steps: 4}}}' >rates.yaml
[[ $(./replay rates rates.yaml 0 1 9 | xargs) == "1 0.75 0" ]]
[[ $(./replay time config.yaml params) =~ ^[0-9]+\.[0-9]{4}$ ]]

head -c -1 params >cut
if ./replay step config.yaml cut out 2>error; then exit 1; fi
grep truncated error
