#include "optx/transforms/normalize.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/axes.hpp"
#include "engine/definition.hpp"

namespace optx {

using namespace detail;

Transformation<EmptyState> centralize() {
  return Stage<EmptyState>("centralize").effect(Effect::trims).update([](Updates& updates, EmptyState&) {
    InnerUpdates matrices(
        updates, [](const Leaf& leaf) { return !leaf.absent && !leaf.zero && leaf.shape->rank() > 1; });
    // Each row has its own mean, so a row-sparse update stays sparse.
    transform_rows_or_leaves(matrices, {}, []<class T>(const WholeLeaf<T>& leaf) {
      if (leaf.shape.count() == 0) return;
      const std::size_t width = leaf.shape.count() / leaf.shape[0];
      for (std::size_t start = 0; start < leaf.shape.count(); start += width) {
        const T* row = leaf.in + start;
        const auto mean = static_cast<T>(std::accumulate(row, row + width, WiderThan<T>{}) / width);
        std::transform(row, row + width, leaf.out + start, [mean](T value) { return value - mean; });
      }
    });
  });
}

Transformation<EmptyState> normalize_by_update_norm(const NormalizeByUpdateNormOptions& options) {
  Arguments("normalize_by_update_norm")
      .finite("scale_factor", options.scale_factor)
      .non_negative("eps", options.eps);
  return Stage<EmptyState>("normalize_by_update_norm").update([=](Updates& updates, EmptyState&) {
    const long double norm = std::sqrt(tree_sums(updates, {squares_of(the_update)})[0]);
    if (norm != 0) scale_wide(updates, options.scale_factor / (norm + options.eps));
  });
}

}  // namespace optx
