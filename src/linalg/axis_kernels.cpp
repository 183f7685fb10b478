// Compiled once for each instruction set; see engine/rule.hpp for what that forbids.
#include "linalg/axis_kernels.hpp"

#include "simd/simd_arrays.hpp"

namespace optx::detail {
namespace {

using namespace OPTX_KERNEL_ISA;

// An inner extent below this is repeated to fill vectors, as the 3 x 3 of a convolution's kernel is.
constexpr std::size_t kShortInner = 64;

/// The length of the runs in which to walk an [extent, inner] block: a whole number of rows.
template <class T>
std::size_t run_length(AxisSplit split) {
  if (split.inner >= kShortInner) return split.inner;
  const std::size_t rows = kShortInner / split.inner * Wide<T>::size;
  return split.inner * (rows < split.extent ? rows : split.extent);
}

template <class T>
[[gnu::flatten]] void add_squares_over_axis(const T* x, AxisSplit split, T* sums) {
  const std::size_t block = split.extent * split.inner;
  if (block == 0) return;
  const std::size_t run = run_length<T>(split);
  T repeated[kShortInner * Wide<T>::size];
  for (std::size_t outer = 0; outer < split.outer; ++outer, x += block, sums += split.inner) {
    if (split.inner == 1) {
      *sums += sum_with(x, x, block, [](auto total, auto value, auto) { return fma(value, value, total); });
      continue;
    }
    T* const totals = run == split.inner ? sums : repeated;
    if (totals != sums) __builtin_memset(totals, 0, run * sizeof(T));
    for (std::size_t i = 0; i < block; i += run) {
      combine_arrays(x + i, totals, totals, block - i < run ? block - i : run,
                     [](auto value, auto total) { return fma(value, value, total); });
    }
    for (std::size_t i = 0; totals != sums && i < run; i += split.inner) {
      for (std::size_t inner = 0; inner < split.inner; ++inner) sums[inner] += totals[i + inner];
    }
  }
}

template <class T>
[[gnu::flatten]] void scale_along_axis(const T* x, AxisSplit split, const T* factors, T* out) {
  const std::size_t block = split.extent * split.inner;
  if (block == 0) return;
  const std::size_t run = run_length<T>(split);
  T repeated[kShortInner * Wide<T>::size];
  for (std::size_t outer = 0; outer < split.outer;
       ++outer, x += block, out += block, factors += split.inner) {
    if (split.inner == 1) {
      combine_arrays(x, x, out, block,
                     [factor = Wide<T>(*factors)](auto value, auto) { return value * factor; });
      continue;
    }
    if (run > split.inner) {
      __builtin_memcpy(repeated, factors, split.inner * sizeof(T));
      for (std::size_t filled = split.inner; filled < run; filled *= 2) {
        __builtin_memcpy(repeated + filled, repeated,
                         (run - filled < filled ? run - filled : filled) * sizeof(T));
      }
    }
    for (std::size_t i = 0; i < block; i += run) {
      combine_arrays(x + i, run > split.inner ? repeated : factors, out + i,
                     block - i < run ? block - i : run,
                     [](auto value, auto factor) { return value * factor; });
    }
  }
}

// The second sum corrects the rounding of the first, so that a constant row becomes exactly zero.
template <class T>
[[gnu::flatten]] bool subtract_mean(const T* x, std::size_t count, T* out) {
  using V = Wide<T>;
  const std::size_t whole = count / V::size * V::size;
  const auto mean_beyond = [&](T guess) {
    T total = sum_with(x, x, whole, [=](V sum, V value, V) { return sum + (value - V(guess)); });
    for (std::size_t i = whole; i < count; ++i) total += x[i] - guess;
    return guess + total / static_cast<T>(count);
  };
  const T mean = mean_beyond(mean_beyond(0));
  if (!__builtin_isfinite(mean)) return false;
  combine_arrays(x, x, out, count, [=](V value, V) { return value - V(mean); });
  return true;
}

template <class T>
[[gnu::flatten]] T sm3_row(const Sm3Row<T>& given, const T* g, T* out) {
  using V = Wide<T>;
  const Sm3Row<T> row = given;
  V largest = 0.0;
  const auto step = [&](V gradient, V least, V& next) {
    const V sum = V(row.decay) * min(V(row.least), least) + V(row.weight) * gradient * gradient;
    next = max(next, sum);
    largest = max(largest, sum);
    return where(sum == 0.0, V(0.0), gradient / sqrt(sum + V(row.eps)));
  };
  std::size_t i = 0;
  for (; i + V::size <= row.count; i += V::size) {
    prefetch_at(g, i * sizeof(T) + kPrefetchBytes);
    V next = V::load(row.next + i);
    step(V::load(g + i), V::load(row.old + i), next).store(out + i);
    next.store(row.next + i);
  }
  if (const std::size_t rest = row.count - i; rest > 0) {
    V next = load_some(row.next + i, rest);
    store_some(step(load_some(g + i, rest), load_some(row.old + i, rest), next), out + i, rest);
    store_some(next, row.next + i, rest);
  }
  T lanes[V::size];
  largest.store(lanes);
  T most = 0;
  for (const T lane : lanes) most = lane > most ? lane : most;
  return most;
}

}  // namespace

template <class T, Isa kIsa>
AxisKernels<T> axis_kernels_for() {
  return {&add_squares_over_axis<T>, &scale_along_axis<T>, &subtract_mean<T>, &sm3_row<T>};
}

template AxisKernels<float> axis_kernels_for<float, Isa::OPTX_KERNEL_ISA>();
template AxisKernels<double> axis_kernels_for<double, Isa::OPTX_KERNEL_ISA>();

}  // namespace optx::detail
