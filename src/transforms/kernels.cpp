// The list of rules. Compiled once for each instruction set; see engine/rule.hpp for what that forbids.
#include "engine/rule_kernels.hpp"
#include "transforms/rules/adam.hpp"
#include "transforms/rules/adam_variants.hpp"
#include "transforms/rules/clipping.hpp"
#include "transforms/rules/constraints.hpp"
#include "transforms/rules/differences.hpp"
#include "transforms/rules/momentum.hpp"
#include "transforms/rules/noise.hpp"
#include "transforms/rules/prodigy.hpp"
#include "transforms/rules/rms.hpp"
#include "transforms/rules/schedule_free.hpp"
#include "transforms/rules/sign.hpp"
#include "transforms/rules/tensorflow.hpp"
#include "transforms/rules/wrappers.hpp"

namespace optx::detail {

OPTX_KERNELS(AdadeltaRule);
OPTX_KERNELS(AdamRule);
OPTX_KERNELS(AdamaxRule);
OPTX_KERNELS(AdanRule);
OPTX_KERNELS(AdemamixRule);
OPTX_KERNELS(AdoptRule);
OPTX_KERNELS(AmsgradRule);
OPTX_KERNELS(BeliefRule);
OPTX_KERNELS(ClipRule);
OPTX_KERNELS(CorrectedMeanRule);
OPTX_KERNELS(EmaRule);
OPTX_KERNELS(KeepPairRule);
OPTX_KERNELS(KerasRssRule);
OPTX_KERNELS(LionRule);
OPTX_KERNELS(NoiseRule);
OPTX_KERNELS(NonNegativeRule);
OPTX_KERNELS(OptimisticRule);
OPTX_KERNELS(ProdigyDirectionRule);
OPTX_KERNELS(ProdigySumsRule);
OPTX_KERNELS(RmsRule);
OPTX_KERNELS(RpropRule);
OPTX_KERNELS(RssRule);
OPTX_KERNELS(ScheduleFreeRule);
OPTX_KERNELS(SecantPairRule);
OPTX_KERNELS(SignRule);
OPTX_KERNELS(StddevRule);
OPTX_KERNELS(TraceRule);
OPTX_KERNELS(UnfactoredRule);
OPTX_KERNELS(YogiRule);
OPTX_KERNELS(ZeroNansRule);

OPTX_KERNELS(AccumulateRule);
OPTX_KERNELS(DrainRule);
OPTX_KERNELS(LookaheadRule);
OPTX_KERNELS(MasterWeightRule);
OPTX_KERNELS(ParamsEmaRule);

}  // namespace optx::detail
