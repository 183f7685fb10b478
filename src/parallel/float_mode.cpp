#include "parallel/float_mode.hpp"

#include <cfenv>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace optx::detail {
namespace {

#if defined(__x86_64__)
constexpr std::uint64_t kFlush = 0x8040;  // Flush results, and read subnormal inputs as zero.
std::uint64_t read_control() { return _mm_getcsr(); }
void write_control(std::uint64_t control) { _mm_setcsr(static_cast<unsigned>(control)); }
#else
constexpr std::uint64_t kFlush = 1U << 24;
std::uint64_t read_control() {
  std::uint64_t fpcr = 0;
  asm volatile("mrs %0, fpcr" : "=r"(fpcr));
  return fpcr;
}
void write_control(std::uint64_t control) { asm volatile("msr fpcr, %0" : : "r"(control) : "memory"); }
#endif

thread_local const FloatMode* outermost = nullptr;

}  // namespace

FloatMode FloatMode::current() { return {read_control(), std::fegetround()}; }

FloatMode FloatMode::flushing() const { return {control | kFlush, rounding}; }

ScopedFloatMode::ScopedFloatMode(const FloatMode& mode)
    : saved_(FloatMode::current()), changes_rounding_(mode.rounding != saved_.rounding) {
  if (outermost == nullptr) outermost = &saved_;
  if (changes_rounding_) std::fesetround(mode.rounding);
  write_control(mode.control);
}

ScopedFloatMode::~ScopedFloatMode() {
  if (changes_rounding_) std::fesetround(saved_.rounding);
  write_control(saved_.control);
  if (outermost == &saved_) outermost = nullptr;
}

FloatMode ScopedFloatMode::outside() { return outermost != nullptr ? *outermost : FloatMode::current(); }

}  // namespace optx::detail
