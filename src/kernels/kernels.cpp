// The CPU's kernels for every rule. Compiled once for each instruction set; see engine/rule.hpp for what that
// forbids.
#include "engine/cpu/rule_kernels.hpp"
#include "kernels/rule_list.hpp"

namespace optx::detail {

#define OPTX_KERNELS(Rule) template RuleKernels kernels_for<Rule, Isa::OPTX_KERNEL_ISA>();
OPTX_FOR_EACH_RULE(OPTX_KERNELS)

}  // namespace optx::detail
