# The checks on other systems' compilers and libraries. Debian's fmt and yaml-cpp are built for none of them, so
# these also run the download of missing dependencies, on Debian's archives of their sources.

archives=$environments/archives
# The name that cmake/Dependencies.cmake gives each, and that of Debian's source package.
archived=(fmt:fmtlib yaml-cpp:yaml-cpp nlohmann_json:nlohmann-json3 xxhash:xxhash CLI11:cli11 Catch2:catch2
  FastFloat:fast-float)

fetch_archives() (
  [[ ! -e $archives/complete ]] || exit 0
  mkdir -p "$archives/apt/lists/partial"
  cd "$archives/apt"
  apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)' 'Created-By: Packages' | sort -u >sources
  local each address apt=(apt-get -qq -o Dir::Etc::SourceList="$PWD/sources" -o Dir::Etc::SourceParts=/dev/null
    -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD")
  "${apt[@]}" update || true
  for each in "${archived[@]}"; do
    address=$("${apt[@]}" source --print-uris "${each#*:}" | grep -om1 "[^']*\.orig\.tar\.[a-z]*" | sed -n 1p)
    /usr/lib/apt/apt-helper -qq download-file "$address" "$archives/${each%:*}.tar.${address##*.}"
  done
  touch "$archives/complete"
)

# copy_header_libraries FOLDER
# Debian's xtensor, xtl and xsimd serve any system. `cmake -C FOLDER/headers.cmake` takes the copies.
copy_header_libraries() {
  local each package
  mkdir -p "$1"
  for each in xtensor xtl xsimd; do
    package=$(find /usr/lib/*/cmake /usr/share/cmake -maxdepth 1 -name $each)
    cp -ru --parents "/usr/include/$each" "$package" "$1"
    echo "set(${each}_DIR \${CMAKE_CURRENT_LIST_DIR}$package CACHE PATH \"\" FORCE)"
  done >"$1/headers.cmake"
}

# run_archives FOLDER
run_archives() {
  (($# == 1)) || { echo "archives: expected one folder" >&2 && exit 2; }
  install_packages "${library_packages[@]}"
  archives=$(realpath -m "$1")
  fetch_archives
  rm -rf "$archives/apt"
  copy_header_libraries "$archives"
}

# configure_port NAME CMAKE_FLAG...
# It installs nothing, since yaml-cpp 0.7 cannot be installed as a subproject.
configure_port() {
  fetch_archives >&2
  local each missing=()
  for each in "${archived[@]}"; do missing+=("-DCMAKE_DISABLE_FIND_PACKAGE_${each%:*}=ON"); done
  configure "$1" -DCMAKE_BUILD_TYPE=None -DBUILD_TESTING=ON -DOPTX_BUILD_MPI=OFF -DOPTX_ARCHIVES="$archives" \
    -DOPTX_INSTALL=OFF \
    -DCMAKE_DISABLE_FIND_PACKAGE_Torch=ON -DCMAKE_DISABLE_FIND_PACKAGE_Eigen3=ON "${missing[@]}" "${@:2}"
}

# As near to macOS as Linux comes: clang, libc++, no OpenMP, and sums that are not in long double.
check_libcxx() {
  install_packages "${library_packages[@]}" clang-16
  local llvm=$environments/libcxx/usr/lib/llvm-16
  # Its libunwind would push out the one that libtorch needs.
  unpack_packages "$environments/libcxx" "$(dpkg --print-architecture)" \
    libc++{1-16,-16-dev,abi1-16,abi-16-dev} libunwind-16{,-dev}
  export LD_LIBRARY_PATH=$llvm/lib LDFLAGS="-stdlib=libc++ -L$llvm/lib"
  configure_port libcxx -DCMAKE_CXX_COMPILER=clang++-16 -DOPTX_USE_OPENMP=OFF \
    -DCMAKE_CXX_FLAGS="-O0 -DOPTX_NARROW_LONG_DOUBLE -nostdinc++ -isystem $llvm/include/c++/v1"
  build libcxx
  run_ctest libcxx
}

# optx's own threads under ThreadSanitizer. The release's recorded runs hold them to the bits of OpenMP's.
check_no_openmp() {
  install_packages "${library_packages[@]}" catch2
  configure no-openmp -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="-O0 -fsanitize=thread" -DBUILD_TESTING=ON \
    -DOPTX_BUILD_MPI=OFF -DOPTX_USE_OPENMP=OFF -DCMAKE_DISABLE_FIND_PACKAGE_Torch=ON
  build no-openmp --target engine_test optimizers_test release_test
  local tests=$root/build/no-openmp/tests
  export TSAN_OPTIONS="halt_on_error=1 die_after_fork=0" OPENBLAS_NUM_THREADS=1
  "$tests/engine_test"
  "$tests/optimizers_test" '*number of threads*'
  "$tests/release/release_test"
}

# try_windows CMAKE_FLAG...
try_windows() {
  configure_port windows --toolchain "$root/cmake/mingw-w64.cmake" -C "$root/build/windows/prefix/headers.cmake" \
    -DCMAKE_CXX_FLAGS=-O1 "$@"
  build windows
  run_ctest windows
}

# Cross-compiled with mingw-w64 and run under Wine, without BLAS: first static, then as a DLL.
check_windows() {
  install_packages "${library_packages[@]}" g++-mingw-w64-x86-64-posix wine wine64
  local compiler=x86_64-w64-mingw32-g++-posix folder=$root/build/windows
  copy_header_libraries "$folder/prefix" # The compiler must not see the rest of /usr/include.
  export WINEPREFIX=$environments/wine WINEDEBUG=-all LC_ALL=C.UTF-8
  mkdir -p "$WINEPREFIX"
  wine wineboot --init >&2
  # The static programs must run without the compiler's DLLs.
  try_windows -DBUILD_SHARED_LIBS=OFF -DCMAKE_EXE_LINKER_FLAGS=-static
  WINEPATH="$folder;$(dirname "$($compiler -print-libgcc-file-name)");/usr/x86_64-w64-mingw32/lib"
  export WINEPATH
  try_windows -DBUILD_SHARED_LIBS=ON -DCMAKE_EXE_LINKER_FLAGS=
}
