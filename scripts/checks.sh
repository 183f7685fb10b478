# The checks that are too slow for CI. The check NAME is the function check_NAME.

checks=(sanitizers)

# The tests under AddressSanitizer and UBSan. -Og compiles quickly and keeps the kernels fast enough.
check_sanitizers() {
  install_packages "${library_packages[@]}" "${demo_packages[@]}" "${test_packages[@]}"
  configure sanitizers -DBUILD_TESTING=ON -DOPTX_BUILD_DEMO=ON -DCMAKE_BUILD_TYPE=None \
    -DCMAKE_CXX_FLAGS="-Og -g1 -fsanitize=address,undefined -fno-sanitize-recover=all"
  build sanitizers
  UBSAN_OPTIONS=print_stacktrace=1 run_ctest sanitizers --exclude-regex '^package'
}

# run_check_all [NAME...]
run_check_all() {
  local name
  for name in "$@"; do
    if [[ " ${checks[*]} " != *" $name "* ]]; then
      echo "check-all: expected one of: ${checks[*]}; got '$name'" >&2
      exit 2
    fi
  done
  for name in "${@:-${checks[@]}}"; do
    echo "== $name"
    "check_${name//-/_}"
  done
}
