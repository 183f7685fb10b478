// The floating-point mode in which kernels run.
#pragma once

#include <cstdint>

namespace optx::detail {

/// What a thread's control registers say.
struct FloatMode {
  static FloatMode current();
  /// This mode, with subnormal numbers flushed to zero. Moments that decay into that range would otherwise
  /// make every later step many times slower.
  FloatMode flushing() const;

  /// Of the vector unit.
  std::uint64_t control;
  /// As fegetround gives it; x86 keeps a second one for long double.
  int rounding;
};

/// Gives this thread a mode while it lives.
class ScopedFloatMode {
 public:
  explicit ScopedFloatMode(const FloatMode& mode);
  ScopedFloatMode(const ScopedFloatMode&) = delete;
  ~ScopedFloatMode();

  /// The mode that this thread has outside all of these.
  static FloatMode outside();

 private:
  FloatMode saved_;
  bool changes_rounding_;
};

}  // namespace optx::detail
