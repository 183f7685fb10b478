// One leaf's update in flight: where its values come from, and the operations still to be run on them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/array_kernels.hpp"
#include "optx/detail/tile.hpp"
#include "optx/tensor.hpp"
#include "tree/node.hpp"

namespace optx::detail {

/// The most values taken through all pending operations together, while they are in the first-level cache.
inline constexpr std::size_t kTile = 512;
/// Values whose sum is kept apart and added in order, so that no result depends on the split among threads.
inline constexpr std::size_t kBlock = 4096;

inline constexpr std::size_t kMaxSums = 4;
/// Wide enough that no sum of squares of finite values overflows or underflows.
using Sums = std::array<long double, kMaxSums>;

struct Leaf;
struct Barrier;

struct Op {
  enum class Kind : std::uint8_t { rule, sum, barrier };

  Kind kind = Kind::rule;
  SumKind sum = SumKind::squares;
  /// Running it again gives the same result and changes nothing.
  bool replayable = false;
  bool stochastic = false;
  /// All operands are contiguous and of the type computed in.
  bool plain = false;
  Op* previous = nullptr;
  Op* next = nullptr;
  /// In a sum, null stands for the update.
  const TensorView** operands = nullptr;
  const RuleKernels* kernels = nullptr;
  /// The rule, a sum's array of one long double a block, or the Barrier.
  void* payload = nullptr;
  std::uint64_t seed = 0;
};

/// The distinct rows that a row-sparse gradient names, ascending.
struct Rows {
  std::span<const std::size_t> index;
  std::size_t width;
  /// Of a tensor that holds only those rows.
  Shape shape;
};

struct Leaf {
  PathHash path = 0;
  /// Its position among all the leaves of the tree, float or not.
  std::size_t ordinal = 0;
  /// Null only while nothing has told it: for an absent gradient without parameters.
  const Shape* shape = nullptr;
  const TensorView* param = nullptr;
  /// The parameter itself while `param` is its master weight, and otherwise null.
  const TensorView* stored = nullptr;
  /// To be told before the parameter is written.
  const Borrowed* watcher = nullptr;
  /// The parameter's dtype, or without parameters the gradient's.
  DType dtype = DType::f32;

  WeightLayout layout = WeightLayout::outputs_last;
  bool absent = false;
  /// The update is known to be zero.
  bool zero = false;
  /// The operations run over the named rows only, and the update is zero in the others.
  bool on_rows = false;
  /// `source` holds the named rows only.
  bool source_is_rows = false;
  /// `source` is the engine's scratch, in the type computed in.
  bool source_is_scratch = false;
  bool replayable = true;
  bool has_barrier = false;
  /// It counts as absent for the move that is running, and must not be filled in.
  bool held = false;
  /// A pending operation brings the master weight up to date.
  bool refreshes_master = false;
  /// How many of the plan's deferred actions came before the stage that froze this leaf.
  std::uint32_t frozen_after = 0;
  /// The rows that the gradient named. They are remembered after the update has become dense.
  const Rows* rows = nullptr;
  /// What the first operation reads; null for zeros.
  const TensorView* source = nullptr;
  Op* first = nullptr;
  Op* last = nullptr;
  /// Where the next sweep leaves the result, if anywhere.
  void* destination = nullptr;

  bool is_double() const { return dtype == DType::f64; }
  DType arithmetic() const { return is_double() ? DType::f64 : DType::f32; }
  /// Of the values that the operations run over.
  const Shape& domain() const { return on_rows ? rows->shape : *shape; }

  void append(Op* op) {
    op->previous = last;
    (last != nullptr ? last->next : first) = op;
    last = op;
  }
  void remove(const Op* op) {
    (op->previous != nullptr ? op->previous->next : first) = op->next;
    (op->next != nullptr ? op->next->previous : last) = op->previous;
  }
  void clear_ops() {
    first = last = nullptr;
    replayable = true;
    has_barrier = refreshes_master = false;
  }
};

/// The total of a sum that has run.
inline long double total_of(const Op& sum, const Leaf& leaf) {
  long double total = 0;
  const auto* blocks = static_cast<const long double*>(sum.payload);
  for (std::size_t i = 0; i * kBlock < leaf.domain().count(); ++i) total += blocks[i];
  return total;
}

}  // namespace optx::detail
