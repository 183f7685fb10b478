# CMake, Ninja and CTest on the folders build/NAME. Build output goes to standard error.

jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}

# configure NAME [CMAKE_FLAG...]
# Everything but the library is off unless a flag turns it on, so commands can share one folder.
configure() {
  cmake -S "$root" -B "$root/build/$1" -G Ninja --log-level=WARNING \
    -DOPTX_WARNINGS_AS_ERRORS=ON \
    -DBUILD_TESTING=OFF -DOPTX_BUILD_DEMO=OFF -DOPTX_BUILD_BENCHMARKS=OFF -DOPTX_BUILD_CUDA=OFF "${@:2}" >&2
}

# build NAME [BUILD_FLAG...]
build() {
  cmake --build "$root/build/$1" --parallel "$jobs" "${@:2}" >&2
}

# run_ctest NAME [CTEST_FLAG...]
# The tests run one at a time, because each uses threads of its own.
run_ctest() {
  # The Model Garden's experiment files are not ours to ship; their test is skipped without them.
  local garden=$root/../shared/reference/garden-configs
  if [[ -d $garden ]]; then export OPTX_GARDEN_CONFIGS=${OPTX_GARDEN_CONFIGS:-$garden}; fi
  [[ -n ${OPTX_GARDEN_CONFIGS:-} ]] || echo "Skipping the Model Garden's files: OPTX_GARDEN_CONFIGS is not set." >&2
  OPENBLAS_NUM_THREADS=1 ctest --test-dir "$root/build/$1" --output-on-failure --no-tests=error "${@:2}"
}
