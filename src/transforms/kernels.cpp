// The list of rules. Compiled once for each instruction set; see engine/rule.hpp for what that forbids.
#include "engine/rule_kernels.hpp"
#include "transforms/rules/adam.hpp"
#include "transforms/rules/clipping.hpp"
#include "transforms/rules/momentum.hpp"
#include "transforms/rules/wrappers.hpp"

namespace optx::detail {

OPTX_KERNELS(AdamRule);
OPTX_KERNELS(ClipRule);
OPTX_KERNELS(EmaRule);
OPTX_KERNELS(TraceRule);

OPTX_KERNELS(AccumulateRule);
OPTX_KERNELS(DrainRule);
OPTX_KERNELS(LookaheadRule);
OPTX_KERNELS(MasterWeightRule);
OPTX_KERNELS(ParamsEmaRule);

}  // namespace optx::detail
