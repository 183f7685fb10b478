#include "support/isa.hpp"

#include <algorithm>
#include <cstdlib>

#include "optx/runtime.hpp"
#include "support/fail.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace optx {
namespace detail {
namespace {

constexpr std::string_view kNames[] = {"baseline", "avx2", "avx512"};

// Each flag that cmake/Library.cmake gives the compiler has its check here.
Isa widest_supported() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
  if (!f16c || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::baseline;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512vl");
  return avx512 ? Isa::avx512 : Isa::avx2;
#else
  return Isa::baseline;
#endif
}

Isa choose() {
  const char* asked = std::getenv("OPTX_ISA");
  if (asked == nullptr || *asked == '\0') return widest_supported();
  std::string name = asked;
  for (char& letter : name)
    letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  const auto* found = std::find(std::begin(kNames), std::end(kNames), name);
  if (found == std::end(kNames)) fail("OPTX_ISA", "expected baseline, avx2 or avx512, got '{}'", asked);
  return std::min(widest_supported(), static_cast<Isa>(found - kNames));
}

}  // namespace

Isa active_isa() {
  static const Isa isa = choose();
  return isa;
}

}  // namespace detail

std::string_view instruction_set() { return detail::kNames[static_cast<int>(detail::active_isa())]; }

}  // namespace optx
