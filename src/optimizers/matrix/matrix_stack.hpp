// Reading a leaf as a stack of matrices, by its MuonDimensionNumbers.
#pragma once

#include <optional>

#include "engine/record/bind.hpp"
#include "linalg/axes.hpp"
#include "linalg/matrix.hpp"
#include "optx/transforms/muon.hpp"

namespace optx::detail {

struct MatrixAxes {
  AxisSet inputs;
  AxisSet outputs;
  /// They come from a leaf whose outputs are first, and not from an option.
  bool transposed = false;

  AxisSet stack() const { return ~(inputs | outputs); }
};

std::size_t extent_of(const Shape& shape, AxisSet axes);

/// Finds and checks each leaf's dimension numbers for one stage.
struct MatrixReader {
  const char* function;
  std::optional<PerLeaf<MuonDimensionNumbers>> given;

  LeafValues<MuonDimensionNumbers> resolve(const TreeView& params) const;
  /// `leaf` gives the quoted path, for errors.
  MatrixAxes axes_of(const Shape& shape, WeightLayout layout, const MuonDimensionNumbers* numbers,
                     FunctionRef<std::string()> leaf) const;
  /// Those of a leaf whose shape is unknown are empty.
  ByLeaf<MatrixAxes> read(const Updates& updates, const LeafValues<MuonDimensionNumbers>& values) const;
};

/// For each combination of indices on `axes`, its position in a row-major array of this shape.
std::span<const std::size_t> offsets_of(const Shape& shape, AxisSet axes, Arena& arena);

/// Takes the matrices of a leaf that is not empty through one buffer, from its `in` to its `out`.
template <class T>
class MatrixStack {
 public:
  MatrixStack(const WholeLeaf<T>& leaf, MatrixAxes axes)
      : leaf_(leaf),
        starts_(offsets_of(leaf.shape, axes.stack(), leaf.temporaries)),
        lines_(offsets_of(leaf.shape, axes.inputs, leaf.temporaries)),
        along_(offsets_of(leaf.shape, axes.outputs, leaf.temporaries)),
        matrix_{leaf.temporary(lines_.size() * along_.size()), lines_.size(), along_.size()} {
    // The buffer lies as the leaf does, so that copying needs no transpose.
    if (axes.inputs.to_ulong() < axes.outputs.to_ulong()) return;
    std::swap(lines_, along_);
    matrix_.stride = matrix_.rows;
    matrix_.by_columns = true;
  }

  std::size_t size() const { return starts_.size(); }
  /// The buffer, as [in, out].
  Matrix<T> matrix() const { return matrix_; }

  void load(std::size_t number) const {
    for_each_run(number,
                 [&](T* run, std::size_t at, std::size_t count) { std::copy_n(leaf_.in + at, count, run); });
  }
  void store(std::size_t number) const {
    for_each_run(number,
                 [&](T* run, std::size_t at, std::size_t count) { std::copy_n(run, count, leaf_.out + at); });
  }
  /// Must come before `store`.
  WiderThan<T> dot_with_input(std::size_t number) const {
    WiderThan<T> total = 0;
    for_each_run(number, [&](T* run, std::size_t at, std::size_t count) {
      for (std::size_t i = 0; i < count; ++i) total += static_cast<WiderThan<T>>(leaf_.in[at + i]) * run[i];
    });
    return total;
  }

 private:
  /// Calls `visit(values in the buffer, their position in the leaf, how many)`.
  template <class Visit>
  void for_each_run(std::size_t number, Visit visit) const {
    const std::size_t run = along_.back() + 1 == along_.size() ? along_.size() : 1;
    T* next = matrix_.data;
    for (const std::size_t line : lines_) {
      for (std::size_t i = 0; i < along_.size(); i += run, next += run)
        visit(next, starts_[number] + line + along_[i], run);
    }
  }

  const WholeLeaf<T>& leaf_;
  std::span<const std::size_t> starts_;
  std::span<const std::size_t> lines_;
  std::span<const std::size_t> along_;
  Matrix<T> matrix_;
};

}  // namespace optx::detail
