// Averages of the parameters, for evaluation and for target networks.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "optx/schedule.hpp"
#include "optx/transformation.hpp"

namespace optx {

namespace detail {
struct Swap;
}

struct ParamsEmaOptions {
  /// Divides by the total weight so far, so that the average is of the trained weights alone. Without it the
  /// average starts from zero, as the Model Garden's does.
  bool debias = true;
  OPTX_FIELDS(debias)
};

struct ParamsEmaState {
  std::int64_t count = 0;
  double total_weight = 0;  ///< The moving average of the constant 1.
  Tree ema{};               ///< Ready to use: any division has been made.
  StateLedger ledger{};
  /// For optx's own use: each SwapInAverages notes itself here.
  mutable std::vector<std::weak_ptr<const detail::Swap>> swaps{};
  OPTX_STATE(ParamsEmaState, holds::auxiliary(holds::step_count(count)), holds::auxiliary(total_weight),
             holds::auxiliary(holds::parameters(ema)))
};

/// Keeps ema = decay ema + (1 - decay) (p + u) and hands the update on unchanged (Polyak and Juditsky 1992).
/// u is the final update, wherever this stands in the composition. A schedule is given the number of updates
/// already made. Needs `params`.
Transformation<ParamsEmaState> params_ema(const ScalarOrSchedule& decay,
                                          const ParamsEmaOptions& options = {});

/// While it lives, the parameters hold the averages of every params_ema in the state. Their own values, of
/// which it keeps a copy, come back when it dies. Their structure and shapes must not change in between.
/// A leaf whose average has seen no step keeps its value. A checkpoint of this state saved meanwhile holds
/// the trained values, and a step or a restore of this state is refused.
class SwapInAverages {
 public:
  SwapInAverages(const TreeRef& params, const StateView& state);
  SwapInAverages(const SwapInAverages&) = delete;
  SwapInAverages& operator=(const SwapInAverages&) = delete;
  ~SwapInAverages();

 private:
  TreeRef params_;
  std::shared_ptr<detail::Swap> swap_;
};

/// step_size new_tensors + (1 - step_size) old_tensors, in the dtypes of `old_tensors`.
Tree incremental_update(const TreeView& new_tensors, const TreeView& old_tensors, double step_size);

/// A copy of `new_tensors` if `steps` is a multiple of `update_period`, and of `old_tensors` otherwise.
Tree periodic_update(const TreeView& new_tensors, const TreeView& old_tensors, std::int64_t steps,
                     std::int64_t update_period);

}  // namespace optx
