#include "simd/isa.hpp"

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
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid(1, &eax, &ebx, &ecx, &edx);
  if (!has(ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return Isa::baseline;
  // The system must also save the wide registers when it changes threads.
  constexpr unsigned kAvxRegisters = 0x06, kAvx512Registers = 0xE6;
  unsigned saved = 0;
  asm volatile("xgetbv" : "=a"(saved), "=d"(edx) : "c"(0));
  if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) == 0 || !has(ebx, bit_AVX2) ||
      !has(saved, kAvxRegisters))
    return Isa::baseline;
  const bool avx512 = has(saved, kAvx512Registers) &&
                      has(ebx, bit_AVX512F | bit_AVX512CD | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL);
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
