// The values that an element rule computes with.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstring>
#include <type_traits>

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

/// The width of Lanes, which follows the flags of the file that includes this. Define it as 16 to keep it the
/// same under all of them. With 0, Lanes holds one number, and needs no extension of the language.
#ifndef OPTX_LANE_BYTES
#if !defined(__GNUC__) && !defined(__clang__)
#define OPTX_LANE_BYTES 0
#elif defined(__AVX512F__)
#define OPTX_LANE_BYTES 64
#elif defined(__AVX__)
#define OPTX_LANE_BYTES 32
#else
#define OPTX_LANE_BYTES 16
#endif
#endif

namespace optx {
// Each width has a namespace, so that the linker cannot mix up files built with different flags.
#if OPTX_LANE_BYTES == 64
inline namespace lanes64 {
#elif OPTX_LANE_BYTES == 32
inline namespace lanes32 {
#elif OPTX_LANE_BYTES == 0
inline namespace lanes0 {
#else
inline namespace lanes16 {
#endif

/// A few floats or doubles at once. A rule takes them as `auto` or as a template parameter, and may use
/// + - * / and their assignments, comparisons (which give a Condition, combined with && || !), and `sqrt`,
/// `abs`, `min`, `max`, `sign`, `where` and `fma`, called without a namespace. Numbers mix in freely.
template <class T>
class Lanes {
#if OPTX_LANE_BYTES == 0
  using Vector = T;
#else
  // NOLINTNEXTLINE(modernize-use-using): g++ needs the typedef
  typedef T Vector __attribute__((vector_size(OPTX_LANE_BYTES)));
#endif
  using Bits = decltype(Vector{} < Vector{});

 public:
  using value_type = T;
  static constexpr std::size_t size = sizeof(Vector) / sizeof(T);

  class Condition {
   public:
    friend Condition operator&&(Condition a, Condition b) { return Condition(a.bits_ & b.bits_); }
    friend Condition operator||(Condition a, Condition b) { return Condition(a.bits_ | b.bits_); }
    friend Condition operator!(Condition a) { return Condition(!a.bits_); }
    /// `yes` where the condition holds, and `no` elsewhere.
    friend Lanes where(Condition condition, Lanes yes, Lanes no) { return condition.choose(yes, no); }

    explicit Condition(Bits bits) : bits_(bits) {}

   private:
    Lanes choose(Lanes yes, Lanes no) const { return of(bits_ ? yes.values_ : no.values_); }

    Bits bits_;
  };

  Lanes() = default;
  Lanes(double value) : values_(static_cast<T>(value) - Vector{}) {}

  static Lanes load(const T* from) {
    Vector values;
    std::memcpy(&values, from, sizeof(Vector));
    return of(values);
  }
  void store(T* to) const { std::memcpy(to, &values_, sizeof(Vector)); }

  friend Lanes operator-(Lanes a) { return of(-a.values_); }
  friend Lanes operator+(Lanes a, Lanes b) { return of(a.values_ + b.values_); }
  friend Lanes operator-(Lanes a, Lanes b) { return of(a.values_ - b.values_); }
  friend Lanes operator*(Lanes a, Lanes b) { return of(a.values_ * b.values_); }
  friend Lanes operator/(Lanes a, Lanes b) { return of(a.values_ / b.values_); }
  Lanes& operator+=(Lanes other) { return *this = *this + other; }
  Lanes& operator-=(Lanes other) { return *this = *this - other; }
  Lanes& operator*=(Lanes other) { return *this = *this * other; }
  Lanes& operator/=(Lanes other) { return *this = *this / other; }

  friend Condition operator==(Lanes a, Lanes b) { return Condition(a.values_ == b.values_); }
  friend Condition operator!=(Lanes a, Lanes b) { return Condition(a.values_ != b.values_); }
  friend Condition operator<(Lanes a, Lanes b) { return Condition(a.values_ < b.values_); }
  friend Condition operator<=(Lanes a, Lanes b) { return Condition(a.values_ <= b.values_); }
  friend Condition operator>(Lanes a, Lanes b) { return b < a; }
  friend Condition operator>=(Lanes a, Lanes b) { return b <= a; }

  /// a * b + c.
  friend Lanes fma(Lanes a, Lanes b, Lanes c) { return a * b + c; }
  /// A NaN in `a` stays, so put the data first and the bound second.
  friend Lanes min(Lanes a, Lanes b) { return where(b < a, b, a); }
  friend Lanes max(Lanes a, Lanes b) { return where(b > a, b, a); }
  friend Lanes abs(Lanes a) { return where(a <= 0.0, 0.0 - a, a); }
  /// -1 or 1; zero and NaN stay.
  friend Lanes sign(Lanes a) { return where(a > 0.0, 1.0, where(a < 0.0, -1.0, a)); }

  friend Lanes sqrt(Lanes a) {
#if OPTX_LANE_BYTES == 0
    return of(std::sqrt(a.values_));
#elif OPTX_LANE_BYTES > 16
    // In assembly, since the header of these intrinsics takes longer to parse than all of optx's.
    if constexpr (std::is_same_v<T, float>) {  // NOLINT(bugprone-branch-clone): it does not read assembly.
      asm("vsqrtps %0, %0" : "+v"(a.values_));
    } else {
      asm("vsqrtpd %0, %0" : "+v"(a.values_));
    }
    return a;
#elif defined(__SSE2__)
    if constexpr (std::is_same_v<T, float>) {
      return of(_mm_sqrt_ps(a.values_));
    } else {
      return of(_mm_sqrt_pd(a.values_));
    }
#else
    for (std::size_t i = 0; i < size; ++i) a.values_[i] = static_cast<T>(__builtin_sqrt(a.values_[i]));
    return a;
#endif
  }

 private:
  static Lanes of(Vector values) {
    Lanes lanes;
    lanes.values_ = values;
    return lanes;
  }

  Vector values_{};
};

}  // inline namespace
}  // namespace optx
