// Compiled once for each instruction set; see engine/rule.hpp for what that forbids.
#include "engine/cpu/array_kernels.hpp"

#include "simd/simd_arrays.hpp"

namespace optx::detail {
namespace {

using namespace OPTX_KERNEL_ISA;

template <class T>
[[gnu::flatten]] T sum(SumKind kind, const T* a, const T* b, std::size_t count) {
  using V = Wide<T>;
  if (kind == SumKind::squares)
    return sum_with(a, a, count, [](V total, V x, V) { return fma(x, x, total); });
  if (kind == SumKind::magnitudes)
    return sum_with(a, a, count, [](V total, V x, V) { return total + abs(x); });
  if (kind == SumKind::values) return sum_with(a, a, count, [](V total, V x, V) { return total + x; });
  if (kind == SumKind::nonzeros)
    return sum_with(a, a, count, [](V total, V x, V) { return total + where(x != 0.0, V(1.0), V(0.0)); });
  if (kind == SumKind::products)
    return sum_with(a, b, count, [](V total, V x, V y) { return fma(x, y, total); });
  return sum_with(a, b, count, [](V total, V x, V y) { return fma(x - y, x - y, total); });
}

template <class From, class To>
void change_width(const From* from, To* to, std::size_t count) {
  for (std::size_t i = 0; i < count; i += Wide<double>::size) {
    Vector<From, double> values;
    prefetch_at(from, i * sizeof(From) + kPrefetchBytes);
    __builtin_memcpy(&values, from + i, sizeof(values));
    const auto converted = __builtin_convertvector(values, Vector<To, double>);
    __builtin_memcpy(to + i, &converted, sizeof(converted));
  }
}

}  // namespace

template <class T, Isa kIsa>
ArrayKernels<T> array_kernels_for() {
  using Other = typename ArrayKernels<T>::Other;
  return {&sum<T>, &change_width<Other, T>, &change_width<T, Other>};
}

template ArrayKernels<float> array_kernels_for<float, Isa::OPTX_KERNEL_ISA>();
template ArrayKernels<double> array_kernels_for<double, Isa::OPTX_KERNEL_ISA>();

}  // namespace optx::detail
