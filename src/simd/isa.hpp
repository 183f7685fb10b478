#pragma once

namespace optx::detail {

enum class Isa { baseline, avx2, avx512 };

Isa active_isa();

/// Calls `make.template operator()<isa>()` for the instruction set in use.
template <class Make>
auto for_active_isa(Make make) {
  [[maybe_unused]] const Isa isa = active_isa();
#if defined(__x86_64__)
  if (isa == Isa::avx512) return make.template operator()<Isa::avx512>();
  if (isa == Isa::avx2) return make.template operator()<Isa::avx2>();
#endif
  return make.template operator()<Isa::baseline>();
}

}  // namespace optx::detail
