// Compiled once for each instruction set; see engine/rule.hpp for what that forbids.
#include "engine/cpu/packing_kernels.hpp"

#include "optx/detail/tile.hpp"

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace optx::detail {

#ifdef __AVX2__
namespace {

/// For each byte of marks, where each lane comes from. In `spread`, the sign bit says that a lane is marked.
struct Permutations {
  alignas(32) std::uint32_t squeeze[256][kPackedAtOnce];
  alignas(32) std::uint32_t spread[256][kPackedAtOnce];
};

constexpr Permutations kPermutations = [] {
  Permutations all{};
  for (unsigned marks = 0; marks < 256; ++marks) {
    for (unsigned lane = 0, taken = 0; lane < kPackedAtOnce; ++lane) {
      if ((marks >> lane & 1U) == 0) continue;
      all.squeeze[marks][taken] = lane;
      all.spread[marks][lane] = 0x80000000U | taken++;
    }
  }
  return all;
}();

__m256i lanes_at(const std::uint32_t* lanes) {
  return _mm256_load_si256(reinterpret_cast<const __m256i*>(lanes));
}

/// Calls `move(its start, its marks, the marked values before it, is at an end)` for each vector.
template <class Move>
void for_each_vector(const MarkedValues values, Move move) {
  const std::size_t first = values.first / kPackedAtOnce;
  const std::size_t last = values.last / kPackedAtOnce;
  unsigned at_end = 0xFFU >> (kPackedAtOnce - 1 - values.last % kPackedAtOnce);
  const unsigned at_start = 0xFFU << values.first % kPackedAtOnce;
  std::size_t done = 0;
  const auto visit = [&](std::size_t vector, unsigned marks, bool is_edge) {
    move(values.array + vector * kPackedAtOnce, marks, done, is_edge);
    done += static_cast<std::size_t>(__builtin_popcount(marks));
  };
  if (first == last) {
    at_end &= at_start;
  } else {
    visit(first, values.marks[first] & at_start, true);
  }
#pragma GCC unroll 2
  for (std::size_t vector = first + 1; vector < last; ++vector) visit(vector, values.marks[vector], false);
  visit(last, values.marks[last] & at_end, true);
}

[[gnu::flatten]] void pack(const MarkedValues& values, float* buffer) {
  // What the next tile will read goes to the second-level cache, which takes more requests at once.
  const std::size_t ahead = (values.last - values.first) * sizeof(float) + kPrefetchBytes;
  for_each_vector(values, [=](const float* at, unsigned marks, std::size_t done, bool) {
    prefetch_at<2>(at, ahead);
    _mm256_storeu_ps(buffer + done,
                     _mm256_permutevar8x32_ps(_mm256_loadu_ps(at), lanes_at(kPermutations.squeeze[marks])));
  });
}

[[gnu::flatten]] void unpack(const MarkedValues& values, const float* buffer) {
  for_each_vector(values, [=](float* at, unsigned marks, std::size_t done, bool is_edge) {
    const __m256i lanes = lanes_at(kPermutations.spread[marks]);
    const __m256 spread = _mm256_permutevar8x32_ps(_mm256_loadu_ps(buffer + done), lanes);
    // Beyond the ends lie another thread's values. A masked store is slow on some processors.
    if (is_edge) return _mm256_maskstore_ps(at, lanes, spread);
    _mm256_storeu_ps(at, _mm256_blendv_ps(_mm256_loadu_ps(at), spread, _mm256_castsi256_ps(lanes)));
  });
}

}  // namespace
#endif

template <Isa kIsa>
PackingKernels packing_kernels_for() {
#ifdef __AVX2__
  return {&pack, &unpack};
#else
  return {};
#endif
}

template PackingKernels packing_kernels_for<Isa::OPTX_KERNEL_ISA>();

}  // namespace optx::detail
