#pragma once

#include "optx/updates.hpp"

namespace optx::test {

/// sqrt(|update|), plus the bytes of the lanes that it ran on. Each file has a type of its own.
template <int kFile>
struct RootAndWidth {
  template <class T>
  Lanes<T> operator()(Lanes<T> update) const {
    return sqrt(abs(update)) + static_cast<double>(Lanes<T>::size * sizeof(T));
  }
};

void map_with_avx2(Updates& updates);
void map_with_plain_lanes(Updates& updates);

}  // namespace optx::test
