// Turns a built-in rule into its kernels, for the instruction set that this file is compiled for.
#pragma once

#include "engine/rule.hpp"
#include "engine/simd_correction.hpp"
#include "simd/signature.hpp"

namespace optx::detail {
namespace OPTX_KERNEL_ISA {

/// Streams of any mix of f32, f16 and bf16, told apart by branches that go the same way for a whole leaf.
/// With kAllBf16 the operands are known to be bf16, which leaves only the branch for the incoming update.
template <bool kAllBf16>
class MixedStreams {
 public:
  MixedStreams(const Tile& tile, const Piece& piece)
      : seed_(piece.seed), position_(piece.position), stochastic_(tile.stochastic) {
    __builtin_memcpy(dtypes_, tile.dtypes, sizeof(dtypes_));
  }

  [[gnu::always_inline]] void prefetch(const void* data, std::size_t stream, std::size_t i) const {
    prefetch_at(data, i * (dtype(stream) == DType::f32 ? 4 : 2) + kPrefetchBytes);
  }
  Wide<float> load(const void* data, std::size_t stream, std::size_t i) const {
    return load_as_float(data, dtype(stream), i);
  }

  void store(void* data, std::size_t stream, std::size_t i, Wide<float> value) const {
    if (dtype(stream) != DType::bf16 && dtype(stream) != DType::f16)
      return value.store(static_cast<float*>(data) + i);
    store_halves(data, i,
                 to_halves(value, dtype(stream), stochastic_, Rng<float>(seed_, position_ + i), stream - 1));
  }

 private:
  DType dtype(std::size_t stream) const { return kAllBf16 && stream > 0 ? DType::bf16 : dtypes_[stream]; }

  std::uint64_t seed_;
  std::size_t position_;
  bool stochastic_;
  DType dtypes_[kMaxOperands + 1];
};

/// The update, a half-typed parameter, and its correction, which alone is written.
template <DType kParam, DType kCorrection>
class CorrectionStreams {
 public:
  static constexpr CorrectionFormat kFormat{kParam, kCorrection};

  CorrectionStreams(const Tile& tile, const Piece&) : update_(tile.dtypes[0]) {}

  [[gnu::always_inline]] void prefetch(const void* data, std::size_t stream, std::size_t i) const {
    if (stream > 0) prefetch_at(data, i * (stream == 2 && kCorrection == DType::i8 ? 1 : 2) + kPrefetchBytes);
  }
  Wide<float> load(const void* data, std::size_t stream, std::size_t i) const {
    return stream == 2 ? load_integers(data, kCorrection, i)
                       : load_as_float(data, stream == 1 ? kParam : update_, i);
  }
  void store(void* data, std::size_t, std::size_t i, Wide<float> value) const {
    store_integers(data, kCorrection, i, value);
  }

 private:
  DType update_;
};

template <class Rule, class V, class Streams>
[[gnu::flatten]] void kernel(const Tile& tile) {
  Rule rule = *static_cast<const Rule*>(tile.rule);
  if constexpr (requires { Streams::kFormat; }) rule.format = Streams::kFormat;  // Now known to the compiler.
  const Tile own = tile;
  const Piece* piece = own.begin;
  do {
    [[maybe_unused]] const std::uint64_t seed = SignatureOf<Rule>::random ? piece->seed : 0;
    [[maybe_unused]] const std::size_t position = piece->position;
    const auto call = [&]([[maybe_unused]] std::size_t i, V update, auto&... values) {
      if constexpr (SignatureOf<Rule>::random) {
        return rule.template operator()<V>(typename V::Rng(seed, position + i), update, values...);
      } else {
        return rule.template operator()<V>(update, values...);
      }
    };
    run_piece<V, Streams, SignatureOf<Rule>::writes>(own, *piece, call,
                                                     std::make_index_sequence<SignatureOf<Rule>::operands>());
  } while (++piece != own.end);
}

template <class Rule>
void mixed_kernel(const Tile& tile) {
  if constexpr (SignatureOf<Rule>::writes != 0 && Wide<float>::size > 4) {
    bool all_bf16 = true;
    for (std::size_t i = 1; i <= SignatureOf<Rule>::operands; ++i) all_bf16 &= tile.dtypes[i] == DType::bf16;
    if (all_bf16) return kernel<Rule, Wide<float>, MixedStreams<true>>(tile);
  }
  kernel<Rule, Wide<float>, MixedStreams<false>>(tile);
}

template <class Rule>
void correction_kernel(const Tile& tile) {
  const auto run = [&]<DType kParam>() {
    tile.dtypes[2] == DType::i8 ? kernel<Rule, Wide<float>, CorrectionStreams<kParam, DType::i8>>(tile)
                                : kernel<Rule, Wide<float>, CorrectionStreams<kParam, DType::i16>>(tile);
  };
  tile.dtypes[1] == DType::f16 ? run.template operator()<DType::f16>()
                               : run.template operator()<DType::bf16>();
}

}  // namespace OPTX_KERNEL_ISA

template <class Rule>
concept KeepsZero = Rule::keeps_zero;

template <class Rule>
concept TakesIntegers = Rule::takes_integers;

template <class Rule, Isa kIsa>
RuleKernels kernels_for() {
  namespace isa = OPTX_KERNEL_ISA;
  static_assert(sizeof(Rule) <= kMaxRuleBytes);
  RuleKernels kernels{.f32 = nullptr,
                      .f64 = nullptr,
                      .mixed = nullptr,
                      .operands = isa::SignatureOf<Rule>::operands,
                      .writes = isa::SignatureOf<Rule>::writes,
                      .bytes = sizeof(Rule),
                      .pure = isa::SignatureOf<Rule>::writes == 0,
                      .keeps_zero = KeepsZero<Rule>,
                      .takes_integers = TakesIntegers<Rule>,
                      .number = static_cast<std::uint8_t>(NumberOf<Rule>::value)};
  if constexpr (TakesIntegers<Rule>) {
    kernels.mixed = &isa::correction_kernel<Rule>;
  } else {
    kernels.f32 = &isa::kernel<Rule, isa::Wide<float>, PlainStreams<isa::Wide<float>>>;
    kernels.f64 = &isa::kernel<Rule, isa::Wide<double>, PlainStreams<isa::Wide<double>>>;
    kernels.mixed = &isa::mixed_kernel<Rule>;
  }
  return kernels;
}

}  // namespace optx::detail
