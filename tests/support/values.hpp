// Making small trees and checking their values.
#pragma once

#include <cstdint>
#include <vector>

#include "optx/transformation.hpp"

namespace optx::test {

using Values = std::vector<double>;

Tensor array(const Shape& shape, const Values& values, DType dtype = DType::f32);
Tensor vec(const Values& values, DType dtype = DType::f32);
/// Uniform in [-1, 1), and exact in f32.
Tensor uniform(const Shape& shape, unsigned seed, DType dtype = DType::f32);
Tree rows_of(const std::vector<std::int64_t>& indices, Tensor values, std::size_t num_rows);

/// All the values of the tree, leaf after leaf, with row-sparse leaves written out.
Values flat(const TreeView& tree);
/// Checks |value - expected| <= tolerance * (1 + |expected|).
void check_values(const TreeView& tree, const Values& expected, double tolerance = 1e-6);
/// As std::max, which would drop a NaN that this keeps.
double max_or_nan(double a, double b);
/// Unlike ==, it tells 0 from -0, and one NaN from another.
bool identical_bits(const TreeView& a, const TreeView& b);
bool identical_bits(const StateView& a, const StateView& b);

/// The parameters after a step for each gradient. It checks that the pure interface gives the same bits.
Tree train(const GradientTransformation& tx, Tree params, const std::vector<Tree>& grads,
           const ExtraArgs& extra_args = {});
/// The updates of a single f32 parameter that stays at `param`, for each of these gradients.
Values scalar_updates(const GradientTransformation& tx, double param, const Values& grads);

/// Sets the thread count while it lives.
class ThreadCount {
 public:
  explicit ThreadCount(int threads);
  ThreadCount(const ThreadCount&) = delete;
  ~ThreadCount();

 private:
  int saved_;
};

}  // namespace optx::test
