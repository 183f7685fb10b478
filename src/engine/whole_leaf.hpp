// What a function of a whole leaf works with. One thread runs it, between the passes before and after, while
// the leaf is in the cache.
#pragma once

#include "engine/arena.hpp"
#include "engine/program.hpp"

namespace optx::detail {

/// T is the type computed in.
template <class T>
struct WholeLeaf {
  /// Its entry in every column.
  std::size_t index;
  /// Not null if `in` and `out` hold only these rows.
  const Rows* on_rows;
  /// Of `in` and `out`, which are row-major.
  const Shape& shape;
  const T* in;
  /// To be filled with the new update. It may be the same memory as `in`.
  T* out;
  const TensorView* const* operands;
  Arena& temporaries;
  /// How many threads it may use. That is more than 1 for a leaf that outweighs all the others.
  std::size_t threads;

  /// Uninitialised memory that lasts until the function returns.
  template <class U = T>
  U* temporary(std::size_t count) const {
    return temporaries.array<U>(count).data();
  }

  /// An operand as a row-major array of T: its own memory if that is one, else a copy.
  T* open(std::size_t operand) const;
  /// Must follow changes to what `open` returned.
  void write_back(std::size_t operand, const T* values) const;
};

}  // namespace optx::detail
