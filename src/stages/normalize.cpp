#include "optx/transforms/normalize.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compose/definition.hpp"
#include "linalg/axes.hpp"
#include "linalg/axis_kernels.hpp"
#include "parallel/threads.hpp"

namespace optx {

using namespace detail;

namespace {

Transformation<EmptyState> to_unit_norm(const char* name, const NormalizeByUpdateNormOptions& options) {
  return Builder<EmptyState>(name).update([=](Updates& updates, EmptyState&) {
    const WideFloat norm = wide::sqrt(tree_sums(updates, {squares_of(the_update)})[0]);
    if (norm != 0) scale_wide(updates, options.scale_factor / (norm + options.eps));
  });
}

}  // namespace

Transformation<EmptyState> centralize() {
  return Builder<EmptyState>("centralize")
      .needs_cpu()
      .effect(Effect::trims)
      .update([](Updates& updates, EmptyState&) {
        InnerUpdates matrices(updates, [](const Leaf& leaf) {
          return !leaf.is_absent() && !leaf.is_zero() && leaf.shape->rank() > 1;
        });
        // Each row has its own mean, so a row-sparse update stays sparse.
        transform_rows_or_leaves(matrices, {}, []<class T>(const WholeLeaf<T>& leaf) {
          if (leaf.shape.count() == 0) return;
          const std::size_t width = leaf.shape.count() / leaf.shape[0];
          for_each_share(
              leaf.shape[0], 16 * kBlock / width + 1, leaf.threads, [&](std::size_t first, std::size_t last) {
                for (std::size_t start = first * width; start < last * width; start += width) {
                  const T* row = leaf.in + start;
                  if (axis_kernels<T>().subtract_mean(row, width, leaf.out + start)) continue;
                  const auto mean = static_cast<T>(std::accumulate(row, row + width, WiderThan<T>{}) / width);
                  std::transform(row, row + width, leaf.out + start,
                                 [mean](T value) { return value - mean; });
                }
              });
        });
      });
}

Transformation<EmptyState> normalize_by_update_norm(const NormalizeByUpdateNormOptions& options) {
  Arguments("normalize_by_update_norm")
      .finite("scale_factor", options.scale_factor)
      .non_negative("eps", options.eps);
  return to_unit_norm("normalize_by_update_norm", options);
}

Transformation<NormalizeState> normalize() {
  return to_unit_norm("normalize", {.scale_factor = 1, .eps = 0});
}

}  // namespace optx
