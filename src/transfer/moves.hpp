// Writing what a transfer has planned.
#pragma once

#include <list>
#include <string_view>
#include <variant>
#include <vector>

#include "io/safetensors/archive.hpp"
#include "optx/remap.hpp"
#include "tensor/devices.hpp"

namespace optx::detail {

/// Zeros of any dtype, which take no memory.
struct Zeros {
  Shape shape;
};

using OldValues = std::variant<std::monostate, Zeros, TensorView, const StoredTensor*>;

/// What one array is to hold. It borrows all that it names.
struct Move {
  /// For errors.
  std::string_view name;
  TensorView to;
  OldValues from{};
  MovedAxes axes{};
  /// The values of the cells that `from` does not give, in place of those that they have.
  const TensorView* start = nullptr;
  /// For a file's tensor: the value of those cells, in place of both.
  const Fill* fill = nullptr;
  /// For a copy of a parameter in memory: the old parameter. A value that differs from it is kept.
  const TensorView* old_param = nullptr;

  bool reindexes() const { return axes != MovedAxes{}; }
};

class Moves {
 public:
  /// Keeps values that a move is to read.
  TensorView keep(Tensor values) { return kept_.emplace_back(std::move(values)).view(); }

  /// Verifies the files' tensors, refuses values that overflow, and reindexes those tensors into memory of
  /// its own. It changes no target.
  void prepare(std::string_view where, std::int64_t max_rows_in_memory = -1);
  /// Writes the targets: those that come from a file first, so that a `start` may be one of them. On the CPU
  /// a restore's moves allocate nothing after the first write.
  void write() const;

  std::vector<Move> all;

 private:
  std::list<Tensor> kept_;
  std::vector<TensorTransfer> reads_;
};

}  // namespace optx::detail
