// What a built-in rule takes and writes, read from its call operator.
#pragma once

#include "optx/detail/tile.hpp"
#include "simd/simd_rng.hpp"

namespace optx::detail::OPTX_KERNEL_ISA {

template <bool kRandom, class... Operand>
struct Signature {
  static constexpr bool random = kRandom;
  static constexpr std::size_t operands = sizeof...(Operand);
  static constexpr unsigned writes = kBitsOf<std::is_reference_v<Operand>...>;
};

template <class Result, class Rule, class... Operand>
Signature<false, Operand...> signature_of(Result (Rule::*)(Wide<float>, Operand...) const);
template <class Result, class Rule, class... Operand>
Signature<true, Operand...> signature_of(Result (Rule::*)(Rng<float>, Wide<float>, Operand...) const);

template <class Rule>
using SignatureOf = decltype(signature_of(&Rule::template operator()<Wide<float>>));

}  // namespace optx::detail::OPTX_KERNEL_ISA
