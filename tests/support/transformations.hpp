// Every built-in transformation, for the tests that hold all of them to one contract.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "optx/transformation.hpp"

namespace optx::test {

struct Subject {
  /// The function, then "/" and a word for a further variant of it.
  std::string name;
  /// Empty if its arguments are not data.
  std::string recipe;
  std::function<GradientTransformation()> build;
  /// It is the subject of this name, within quantized_state.
  bool is_quantized = false;
};

/// Some patterns in these name the leaf "embedding", which must be a matrix.
const std::vector<Subject>& all_transformations();
/// Those, and then once more each that has state to narrow.
const std::vector<Subject>& all_transformations_and_quantized();

/// f32 leaves of ranks 0 to 4 with seeded values in [-1, 1]. The embedding has the given shape.
Tree sample_tree(std::uint32_t seed, const Shape& embedding = {47, 6});

/// What any subject may ask for: the extra arguments of a bowl that has this gradient at `params`.
ExtraArgs sample_extra_args(const TreeView& params, const TreeView& grads, int step);

}  // namespace optx::test
