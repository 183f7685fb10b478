#include "engine/sums.hpp"

#include <algorithm>
#include <cmath>

namespace optx::detail {

ScalesRule wide_scale(WideFloat factor, DType arithmetic) {
  const WideFloat limit = arithmetic == DType::f64 ? 1e300 : 1e35;
  const WideFloat magnitude = wide::abs(factor);
  const bool fits =
      magnitude == 0 || !wide::isfinite(magnitude) || (magnitude < limit && magnitude * limit > 1);
  const WideFloat first = fits ? factor : wide::sqrt(magnitude);
  return {.factors = {static_cast<double>(first), fits ? 1 : static_cast<double>(factor / first), 1, 1, 1},
          .count = 2};
}

void call_on_sums(const Stage& function, Table table, const Extent& leaf, DType arithmetic) {
  const auto& call = *static_cast<const LeafFunction*>(function.constants);
  const TensorView* scalars[kMaxOperands];
  std::ranges::transform(function.operands, scalars,
                         [&](const Operand& each) { return table[each.column][leaf.leaf].view; });
  LeafSums given{
      {}, call.over_rows ? leaf.count : leaf.shape->count(), leaf.leaf, {scalars, function.operands.size()}};
  for (std::size_t i = 0; i < call.sums.size(); ++i)
    given.sums[i] = total_of_blocks(table[call.sums[i]][leaf.leaf], leaf.count);
  const ScalesRule factors = wide_scale(call.of_sums(call.function, given), arithmetic);
  std::copy_n(factors.factors, 2, static_cast<double*>(table[function.result][leaf.leaf].data));
}

}  // namespace optx::detail
