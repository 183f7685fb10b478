// This runs once for each instruction set.
#include <cstdlib>

#include "engine/rules.hpp"
#include "optx/runtime.hpp"
#include "optx/transforms/momentum.hpp"
#include "support/catch.hpp"
#include "support/values.hpp"

namespace optx::test {
namespace {

using detail::Isa;

std::pair<std::string_view, detail::Kernel> expected_kernels() {
#if defined(__x86_64__)
  const char* asked = std::getenv("OPTX_ISA");
  const std::string_view ceiling = asked != nullptr ? asked : "avx512";
  if (ceiling == "avx512" && __builtin_cpu_supports("avx512bw"))
    return {"avx512", detail::kernels_for<detail::ScaleRule, Isa::avx512>().f32};
  if (ceiling != "baseline" && __builtin_cpu_supports("avx2"))
    return {"avx2", detail::kernels_for<detail::ScaleRule, Isa::avx2>().f32};
#endif
  return {"baseline", detail::kernels_for<detail::ScaleRule, Isa::baseline>().f32};
}

TEST_CASE("the kernels that run are the widest that the CPU and OPTX_ISA allow") {
  const auto [name, kernel] = expected_kernels();
  CHECK(instruction_set() == name);
  CHECK(detail::builtin_kernels<detail::ScaleRule>().f32 == kernel);
#if defined(__x86_64__)
  // (1 - 2^-13) (1 + 2^-13) - 1 is -2^-26 if the product is not rounded first, as it is in SSE2.
  const Tree sum = trace(1 - 0x1p-13).update(vec({-1}), TraceState{vec({1 + 0x1p-13})}).first;
  CHECK(sum.tensor().item() == (name == "baseline" ? 0 : -0x1p-26));
#endif
}

}  // namespace
}  // namespace optx::test
