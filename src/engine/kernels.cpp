// The engine's own kernels. Compiled once for each instruction set; see rule.hpp for what that forbids.
#include "engine/array_kernels.hpp"
#include "engine/rule_kernels.hpp"
#include "engine/rules.hpp"

namespace optx::detail {
namespace {

using OPTX_KERNEL_ISA::Wide;

// A reduction moves one stream and computes little, so it must ask further ahead than a rule does.
constexpr std::size_t kSumPrefetchDistance = 1024;
// An inner extent below this is repeated to fill vectors, as the 3 x 3 of a convolution's kernel is.
constexpr std::size_t kShortInner = 64;

template <class T>
Wide<T> load_some(const T* from, std::size_t count) {
  T padded[Wide<T>::size] = {};
  __builtin_memcpy(padded, from, count * sizeof(T));
  return Wide<T>::load(padded);
}

template <class T, class Add>
T sum_with(const T* a, const T* b, std::size_t count, Add add) {
  using V = Wide<T>;
  V first, second, third, fourth;
  const auto take = [&](V& sum, std::size_t at) {
    prefetch_at(a, (at + kSumPrefetchDistance) * sizeof(T));
    sum = add(sum, V::load(a + at), V::load(b + at));
  };
  std::size_t i = 0;
  for (; i + 4 * V::size <= count; i += 4 * V::size) {
    take(first, i);
    take(second, i + V::size);
    take(third, i + 2 * V::size);
    take(fourth, i + 3 * V::size);
  }
  for (; i + V::size <= count; i += V::size) take(first, i);
  if (i < count) second = add(second, load_some(a + i, count - i), load_some(b + i, count - i));
  return sum_of_lanes((first + second) + (third + fourth));
}

template <class T>
[[gnu::flatten]] T sum(SumKind kind, const T* a, const T* b, std::size_t count) {
  using V = Wide<T>;
  if (kind == SumKind::squares)
    return sum_with(a, a, count, [](V total, V x, V) { return fma(x, x, total); });
  if (kind == SumKind::magnitudes)
    return sum_with(a, a, count, [](V total, V x, V) { return total + abs(x); });
  if (kind == SumKind::products)
    return sum_with(a, b, count, [](V total, V x, V y) { return fma(x, y, total); });
  return sum_with(a, b, count, [](V total, V x, V y) { return fma(x - y, x - y, total); });
}

/// out[i] = combine(x[i], y[i]).
template <class T, class Combine>
void combine_arrays(const T* x, const T* y, T* out, std::size_t count, Combine combine) {
  using V = Wide<T>;
  std::size_t i = 0;
  for (; i + V::size <= count; i += V::size) {
    prefetch_at(x, (i + kSumPrefetchDistance) * sizeof(T));
    combine(V::load(x + i), V::load(y + i)).store(out + i);
  }
  if (i == count) return;
  T rest[V::size];
  combine(load_some(x + i, count - i), load_some(y + i, count - i)).store(rest);
  __builtin_memcpy(out + i, rest, (count - i) * sizeof(T));
}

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
      *sums += sum(SumKind::squares, x, x, block);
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

}  // namespace

template <class T, Isa kIsa>
ArrayKernels<T> array_kernels_for() {
  return {&sum<T>, &add_squares_over_axis<T>, &scale_along_axis<T>};
}

template ArrayKernels<float> array_kernels_for<float, Isa::OPTX_KERNEL_ISA>();
template ArrayKernels<double> array_kernels_for<double, Isa::OPTX_KERNEL_ISA>();

OPTX_KERNELS(AddScaledRule);
OPTX_KERNELS(ApplyRule);
OPTX_KERNELS(LoadRule);
OPTX_KERNELS(RefreshRule);
OPTX_KERNELS(RoundRule);
OPTX_KERNELS(ScaleRule);
OPTX_KERNELS(ScalesRule);
OPTX_KERNELS(StoreRule);
OPTX_KERNELS(ZeroRule);

}  // namespace optx::detail
