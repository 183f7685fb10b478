// The parts of a StateLedger that only some stages use.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace optx::detail {

/// A factor, kept as the two rates that gave it so that the second comes back exactly.
struct RateChange {
  double from = 1;
  double to = 1;

  double operator()(double rate) const { return rate == from ? to : rate * (to / from); }
  bool operator==(const RateChange&) const = default;
};

/// What libtorch::Optimizer was told to make of a stage's own rate.
struct SetRate {
  RateChange of_group{};
  RateChange of_all{};
  /// What the stage's own rate last was, and at which step. A negative step means that it cannot be read
  /// again.
  double own = 0;
  std::int64_t step = -1;
  /// The change comes from a file, and holds only if the program still gives `own` at `step`.
  bool is_restored = false;

  double operator()(double rate) const { return of_all(of_group(rate)); }
};

/// A few values of each parameter around the last call, by which weights that are loaded later are noticed.
struct ParamSamples {
  using Values = std::array<double, 4>;
  struct Leaf {
    Values before;
    Values after;
  };

  std::vector<Leaf> leaves{};
  /// A hash of the parameters' paths and sizes, and of the state as the last call left it.
  std::uint64_t digest = 0;
  /// The longest recent move of a sampled value.
  double reach = 0;
  /// How many calls have been steps since the samples began.
  std::int64_t steps = 0;
};

}  // namespace optx::detail
