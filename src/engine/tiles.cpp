#include "engine/tiles.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "engine/isa.hpp"
#include "engine/rows.hpp"
#include "engine/rules.hpp"
#include "tree/elements.hpp"

namespace optx::detail {
namespace {

alignas(kLineBytes) constexpr double kZeros[kTile] = {};

template <class T>
long double exact_sum(SumKind kind, const T* a, const T* b, std::size_t count) {
  using Wide = std::conditional_t<std::is_same_v<T, float>, double, long double>;
  Wide total = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const Wide x = kind == SumKind::squared_differences ? static_cast<Wide>(a[i]) - b[i] : a[i];
    total += kind == SumKind::magnitudes ? std::abs(x) : x * (kind == SumKind::products ? b[i] : x);
  }
  return total;
}

// Summed in T, and again in a wider type only if terms may have overflowed or underflowed.
template <class T>
long double tile_sum(SumKind kind, const T* a, const T* b, std::size_t count) {
  constexpr T kTrusted = std::numeric_limits<T>::min() / std::numeric_limits<T>::epsilon() * kTile;
  const auto sum = array_kernels<T>().sum;
  const T quick = sum(kind, a, b, count);
  if (std::isfinite(quick) && std::abs(quick) >= kTrusted) return quick;
  const bool all_zero = quick == 0 && sum(SumKind::magnitudes, a, a, count) == 0 &&
                        (a == b || kind != SumKind::squared_differences);
  return all_zero ? 0 : exact_sum(kind, a, b, count);
}

/// Kernels see whole cache lines of contiguous memory. Whatever is not like that (a strided leaf, scattered
/// rows, the last few values, a dtype that the kernel cannot read) passes through the buffers here.
template <class T>
class TileRunner {
  static constexpr DType kDType = dtype_of<T>();
  static constexpr std::size_t kLine = kLineBytes / sizeof(T);

 public:
  explicit TileRunner(const Segment& segment) : segment_(segment), leaf_(*segment.leaf) {}

  void run(std::size_t offset, std::size_t count) {
    offset_ = offset;
    count_ = count;
    tile_.position = offset % kTile;
    tile_.count = (count + kLine - 1) / kLine * kLine;
    in_place_ = tile_.count == count && !leaf_.on_rows;
    T* const destination =
        segment_.destination != nullptr ? static_cast<T*>(segment_.destination) + offset : nullptr;
    tile_.out = destination != nullptr && tile_.count == count ? destination : update_;
    read_source();
    for (const Op* op = segment_.first; op != segment_.stop; op = op->next) {
      if (op->kind == Op::Kind::sum) {
        run_sum(*op);
      } else {
        run_rule(*op);
      }
    }
    if (destination != nullptr && native_update() != destination)
      std::memcpy(destination, tile_.in, count * sizeof(T));
  }

 private:
  void read_source() {
    const TensorView* source = leaf_.source;
    tile_.dtypes[0] = source != nullptr ? source->dtype() : kDType;
    if (source == nullptr) {
      tile_.in = kZeros;
    } else if (leaf_.source_is_rows && !leaf_.on_rows) {
      expand_rows(*source, *leaf_.rows, offset_, count_, raw_[kMaxOperands]);
      tile_.in = pad(raw_[kMaxOperands], source->dtype());
    } else if (source->is_contiguous() && tile_.count == count_) {
      tile_.in = address(*source);
    } else {
      gather(*source, offset_, count_, raw_[kMaxOperands]);
      tile_.in = pad(raw_[kMaxOperands], source->dtype());
    }
  }

  void run_rule(const Op& op) {
    const RuleKernels& kernels = *op.kernels;
    tile_.rule = op.payload;
    if (op.seed != 0) tile_.seed = mix(op.seed, offset_ / kTile);
    if (op.plain && in_place_ && tile_.dtypes[0] == kDType) {
      for (std::size_t i = 0; i < kernels.operands; ++i) {
        tile_.operands[i] = static_cast<T*>(const_cast<void*>(op.operands[i]->data())) + offset_;
      }
      native_kernel(kernels)(tile_);
    } else {
      run_staged_rule(op);
    }
    tile_.in = tile_.out;
    tile_.dtypes[0] = kDType;
  }

  void run_staged_rule(const Op& op) {
    const RuleKernels& kernels = *op.kernels;
    const auto readable = [&](DType dtype) {
      return dtype == kDType || (converts_halves(dtype) && kernels.mixed != nullptr);
    };
    if (!readable(tile_.dtypes[0])) native_update();
    bool mixed = tile_.dtypes[0] != kDType;
    void* stored[kMaxOperands];
    for (std::size_t i = 0; i < kernels.operands; ++i) {
      const DType dtype = op.operands[i]->dtype();
      stored[i] = reach(*op.operands[i], i);
      tile_.operands[i] = readable(dtype) ? stored[i] : to_native(stored[i], dtype, native_[i]);
      tile_.dtypes[i + 1] = readable(dtype) ? dtype : kDType;
      mixed = mixed || tile_.dtypes[i + 1] != kDType;
    }
    tile_.stochastic = op.stochastic;
    (mixed ? kernels.mixed : native_kernel(kernels))(tile_);

    for (std::size_t i = 0; i < kernels.operands; ++i) {
      if ((kernels.writes >> i & 1U) == 0) continue;
      const TensorView& operand = *op.operands[i];
      if (tile_.operands[i] != stored[i])
        from_native(native_[i], operand.dtype(), stored[i], op.stochastic ? mix(tile_.seed, i) | 1U : 0);
      if (stored[i] != raw_[i]) continue;
      if (leaf_.on_rows) {
        scatter_rows(operand, *leaf_.rows, offset_, count_, raw_[i]);
      } else {
        scatter(operand, offset_, count_, raw_[i]);
      }
    }
  }

  void run_sum(const Op& op) {
    const auto values = [&](std::size_t i) {
      const TensorView* operand = op.operands[i];
      return operand == nullptr ? native_update()
                                : to_native(reach(*operand, i), operand->dtype(), native_[i]);
    };
    const T* a = values(0);
    const T* b = op.operands[1] == op.operands[0] ? a : values(1);
    long double& block = static_cast<long double*>(op.payload)[offset_ / kBlock];
    block = (offset_ % kBlock == 0 ? 0 : block) + tile_sum(op.sum, a, b, count_);
  }

  static Kernel native_kernel(const RuleKernels& kernels) {
    return kDType == DType::f64 ? kernels.f64 : kernels.f32;
  }
  static bool converts_halves(DType dtype) { return kDType == DType::f32 && size_of(dtype) == 2; }

  void* address(const TensorView& tensor) const {
    return static_cast<char*>(const_cast<void*>(tensor.data())) + offset_ * size_of(tensor.dtype());
  }

  void* pad(char* buffer, DType dtype) const {
    if (tile_.count > count_)
      std::memset(buffer + count_ * size_of(dtype), 0, (tile_.count - count_) * size_of(dtype));
    return buffer;
  }

  /// This tile of an operand, in its own dtype.
  void* reach(const TensorView& operand, std::size_t slot) {
    if (in_place_ && operand.is_contiguous()) return address(operand);
    if (leaf_.on_rows) {
      gather_rows(operand, *leaf_.rows, offset_, count_, raw_[slot]);
    } else {
      gather(operand, offset_, count_, raw_[slot]);
    }
    return pad(raw_[slot], operand.dtype());
  }

  const T* native_update() {
    tile_.in = to_native(const_cast<void*>(tile_.in), tile_.dtypes[0], update_);
    tile_.dtypes[0] = kDType;
    return static_cast<const T*>(tile_.in);
  }

  T* to_native(void* values, DType dtype, T* buffer) const {
    if (dtype == kDType) return static_cast<T*>(values);
    if (converts_halves(dtype)) {
      run_conversion(LoadRule{}, kZeros, buffer, values, dtype);
    } else {
      convert(values, dtype, buffer, kDType, tile_.count);
    }
    return buffer;
  }

  /// With a seed, a half type is rounded stochastically.
  void from_native(T* buffer, DType dtype, void* values, std::uint64_t seed) const {
    if (converts_halves(dtype)) {
      run_conversion(StoreRule{}, buffer, buffer, values, dtype, seed);
    } else if (seed != 0 && size_of(dtype) == 2) {
      // Only floats have a kernel for it, and it works on whole cache lines of them.
      alignas(kLineBytes) float floats[kTile] = {};
      alignas(kLineBytes) std::uint16_t halves[kTile] = {};
      convert(buffer, kDType, floats, DType::f32, tile_.count);
      run_conversion(StoreRule{}, floats, floats, halves, dtype, seed);
      std::memcpy(values, halves, tile_.count * size_of(dtype));
    } else {
      convert(buffer, kDType, values, dtype, tile_.count);
    }
  }

  template <class Rule>
  void run_conversion(const Rule& rule, const void* in, void* out, void* halves, DType dtype,
                      std::uint64_t seed = 0) const {
    constexpr std::size_t kFloats = kLineBytes / sizeof(float);
    const std::size_t count = (tile_.count + kFloats - 1) / kFloats * kFloats;
    builtin_kernels<Rule>().mixed(
        {&rule, in, out, count, {halves}, seed, tile_.position, {DType::f32, dtype}, seed != 0});
  }

  const Segment& segment_;
  const Leaf& leaf_;
  std::size_t offset_ = 0;
  std::size_t count_ = 0;
  bool in_place_ = false;
  Tile tile_{};
  alignas(kLineBytes) T update_[kTile];
  alignas(kLineBytes) T native_[kMaxOperands][kTile];
  alignas(kLineBytes) char raw_[kMaxOperands + 1][kTile * sizeof(double)];
};

template <class T>
void run_range(const Segment& segment, std::size_t begin, std::size_t end) {
  // With narrower vectors a whole tile of one stage lasts so long that the other stages' streams run dry.
  // The length must not depend on the stages, since it sets the order in which sums are added.
  static const std::size_t length = active_isa() == Isa::avx512 ? kTile : kTile / 2;
  TileRunner<T> runner(segment);
  for (std::size_t offset = begin; offset < end; offset += length)
    runner.run(offset, std::min(length, end - offset));
}

}  // namespace

void run_tiles(const Segment& segment, std::size_t begin, std::size_t end) {
  (segment.leaf->is_double() ? run_range<double> : run_range<float>)(segment, begin, end);
}

}  // namespace optx::detail
