# The Debian packages that each command needs.

library_packages=(g++ cmake ninja-build libxtensor-dev libxsimd-dev libfmt-dev nlohmann-json3-dev
  libyaml-cpp-dev libxxhash-dev libcli11-dev libopenblas-dev)
demo_packages=(libxtensor-blas-dev zlib1g-dev libstb-dev pkgconf)
fine_tune_packages=(libtorch-dev libpcre2-dev curl ca-certificates)
mpi_packages=(libopenmpi-dev openmpi-bin)
test_packages=(catch2 "${mpi_packages[@]}" libeigen3-dev libtorch-dev)
bench_packages=(python3 "${mpi_packages[@]}" libtorch-dev)
quality_packages=(fortunes dataset-fashion-mnist)
lint_packages=(clang-format-16 clang-tidy-22 libpcre2-dev)

# Names and installs those of its arguments that are missing. Without apt, CMake finds the dependencies.
install_packages() {
  command -v apt-get >/dev/null || return 0
  local package missing=() as_root=()
  for package in $(printf '%s\n' "$@" | sort -u); do
    [[ $(dpkg-query -W -f '${db:Status-Abbrev}' "$package" 2>/dev/null) == *[ih]i* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  echo "Installing with apt: ${missing[*]}" >&2
  ((EUID == 0)) || as_root=(sudo)
  # One unreachable source fails the update, though the others may hold every package.
  "${as_root[@]}" apt-get update -qq >&2 || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}" >&2
}
