// A double with an exponent of its own, for systems whose long double is no wider than their double.
#pragma once

#include <cmath>
#include <compare>
#include <type_traits>

namespace optx::detail {

/// The number `value` 2^`exponent`. Within 2^-500 and 2^500 the exponent is 0, and arithmetic gives the bits
/// of a double's. All-zero bytes are the number 0.
class ScaledDouble {
 public:
  ScaledDouble() = default;
  template <class Number>
    requires std::is_arithmetic_v<Number>
  ScaledDouble(Number number) : ScaledDouble(static_cast<double>(number), 0) {}

  template <class Number>
    requires std::is_arithmetic_v<Number>
  explicit operator Number() const {
    return static_cast<Number>(exponent_ == 0 ? value_ : std::ldexp(value_, exponent_));
  }

  ScaledDouble operator-() const { return {-value_, exponent_}; }
  ScaledDouble& operator+=(ScaledDouble other) {
    if (exponent_ == other.exponent_) return *this = {value_ + other.value_, exponent_};
    // Zero has the exponent 0, however small the other term is.
    if (value_ == 0) return *this = other;
    if (other.value_ == 0) return *this;
    const int top = exponent_ > other.exponent_ ? exponent_ : other.exponent_;
    return *this = {std::ldexp(value_, exponent_ - top) + std::ldexp(other.value_, other.exponent_ - top),
                    top};
  }
  ScaledDouble& operator-=(ScaledDouble other) { return *this += -other; }
  ScaledDouble& operator*=(ScaledDouble other) {
    return *this = {value_ * other.value_, exponent_ + other.exponent_};
  }
  ScaledDouble& operator/=(ScaledDouble other) {
    return *this = {value_ / other.value_, exponent_ - other.exponent_};
  }

  friend ScaledDouble operator+(ScaledDouble a, ScaledDouble b) { return a += b; }
  friend ScaledDouble operator-(ScaledDouble a, ScaledDouble b) { return a -= b; }
  friend ScaledDouble operator*(ScaledDouble a, ScaledDouble b) { return a *= b; }
  friend ScaledDouble operator/(ScaledDouble a, ScaledDouble b) { return a /= b; }
  friend std::partial_ordering operator<=>(ScaledDouble a, ScaledDouble b) {
    return a.exponent_ == b.exponent_ ? a.value_ <=> b.value_ : (a - b).value_ <=> 0.0;
  }
  friend bool operator==(ScaledDouble a, ScaledDouble b) { return std::is_eq(a <=> b); }

  /// It has the sign of the number, and is zero, infinite or NaN when that is.
  double mantissa() const { return value_; }
  ScaledDouble root() const { return {std::sqrt(exponent_ % 2 == 0 ? value_ : 2 * value_), exponent_ >> 1}; }
  double logarithm() const { return std::log(value_) + exponent_ * std::log(2.0); }

 private:
  static constexpr int kPlainExponent = 500;

  ScaledDouble(double value, int exponent) : value_(value) {
    const double size = std::abs(value);
    if (exponent == 0 && size > 0x1p-500 && size < 0x1p500) return;
    if (value == 0 || !std::isfinite(value)) return;
    value_ = std::frexp(value, &exponent_);
    exponent_ += exponent;
    if (exponent_ > -kPlainExponent && exponent_ <= kPlainExponent) {
      value_ = std::ldexp(value_, exponent_);
      exponent_ = 0;
    }
  }

  double value_ = 0;
  int exponent_ = 0;
};

/// Functions of <cmath> that also take a ScaledDouble.
namespace wide {

using std::abs, std::isfinite, std::isinf, std::isnan, std::log, std::sqrt;

inline ScaledDouble abs(ScaledDouble x) { return x < 0 ? -x : x; }
inline bool isfinite(ScaledDouble x) { return std::isfinite(x.mantissa()); }
inline bool isinf(ScaledDouble x) { return std::isinf(x.mantissa()); }
inline bool isnan(ScaledDouble x) { return std::isnan(x.mantissa()); }
inline double log(ScaledDouble x) { return x.logarithm(); }
inline ScaledDouble sqrt(ScaledDouble x) { return x.root(); }

}  // namespace wide
}  // namespace optx::detail
