// Operations that need a whole leaf. They are pending like any other, so that one thread finishes a leaf
// while it is in the cache and then reuses the scratch for the next.
#pragma once

#include <cmath>
#include <span>

#include "engine/arena.hpp"
#include "engine/leaf.hpp"
#include "engine/rules.hpp"

namespace optx::detail {

/// What a function of a leaf's sums is given.
struct LeafSums {
  const Leaf& leaf;
  /// The number of values that a mean is over.
  std::size_t size;
  Sums sums;
  /// This leaf of each tree that was passed along.
  const TensorView* const* operands;

  long double norm(std::size_t i) const { return std::sqrt(sums[i]); }
  long double rms(std::size_t i) const { return size == 0 ? 0 : std::sqrt(sums[i] / size); }
  /// Reads or writes an operand of one value.
  double scalar(std::size_t operand) const { return operands[operand]->item(); }
  void set_scalar(std::size_t operand, double value) const;
};

/// What a function of a whole leaf is given. T is the type computed in.
template <class T>
struct WholeLeaf {
  const Leaf& leaf;
  /// Of `in` and `out`, which are row-major.
  const Shape& shape;
  const T* in;
  /// To be filled with the new update. It may be the same memory as `in`.
  T* out;
  const TensorView* const* operands;
  Arena& temporaries;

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

/// Either `of_sums`, or the other two.
struct Barrier {
  const void* function;
  long double (*of_sums)(const void* function, const LeafSums&);
  void (*of_floats)(const void* function, const WholeLeaf<float>&);
  void (*of_doubles)(const void* function, const WholeLeaf<double>&);
  /// Whether a mean is over the named rows only.
  bool lazy_rows;
  /// Receives the result of `of_sums`, if that is a factor.
  ScalesRule* scale;
};

/// The rule that multiplies by `factor` in the type computed in, even if that type cannot hold it.
ScalesRule wide_scale(long double factor, DType arithmetic);

struct WorkerScratch;

/// Runs all the operations of a leaf that has barriers, using `threads` threads between them.
void run_whole_leaf(Leaf& leaf, WorkerScratch& scratch, std::size_t threads);

}  // namespace optx::detail
