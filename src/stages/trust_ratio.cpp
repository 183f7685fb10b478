#include "optx/transforms/trust_ratio.hpp"

#include <algorithm>

#include "compose/definition.hpp"

namespace optx {

using namespace detail;

namespace {

Transformation<EmptyState> scale_by_param_size(const char* function, double min_scale,
                                               WideFloat (LeafSums::*size)(std::size_t) const) {
  Arguments(function).non_negative("min_scale", min_scale);
  return Builder<EmptyState>(function).needs_params().update([=](Updates& updates, EmptyState&) {
    updates.scale_by_leaf_sums({squares_of(parameters)}, [=](const LeafSums& leaf) {
      return std::max<WideFloat>((leaf.*size)(0), min_scale);
    });
  });
}

}  // namespace

Transformation<EmptyState> scale_by_trust_ratio(const ScaleByTrustRatioOptions& options) {
  Arguments("scale_by_trust_ratio")
      .non_negative("min_norm", options.min_norm)
      .non_negative("trust_coefficient", options.trust_coefficient)
      .non_negative("eps", options.eps);
  return Builder<EmptyState>("scale_by_trust_ratio")
      .needs_params()
      .update([=](Updates& updates, EmptyState&) {
        updates.scale_by_leaf_sums(
            {squares_of(parameters), squares_of(the_update)}, [=](const LeafSums& leaf) -> WideFloat {
              const WideFloat param_norm = std::max<WideFloat>(leaf.norm(0), options.min_norm);
              const WideFloat update_norm = std::max<WideFloat>(leaf.norm(1), options.min_norm);
              if (param_norm == 0 || update_norm == 0) return 1;
              return options.trust_coefficient * param_norm / (update_norm + options.eps);
            });
      });
}

Transformation<EmptyState> scale_by_param_block_norm(const ScaleByParamBlockOptions& options) {
  return scale_by_param_size("scale_by_param_block_norm", options.min_scale, &LeafSums::norm);
}

Transformation<EmptyState> scale_by_param_block_rms(const ScaleByParamBlockOptions& options) {
  return scale_by_param_size("scale_by_param_block_rms", options.min_scale, &LeafSums::rms);
}

}  // namespace optx
