// What the wrappers around a transformation ask of the state that it makes. An `init` takes nothing but the
// parameters, and a user's wrapper passes on nothing else, so this goes with the calling thread.
#pragma once

#include <unordered_set>
#include <utility>

#include "optx/tree_math.hpp"
#include "tree/leaf_rule.hpp"

namespace optx::detail {

/// One quantized_state.
struct Quantizing {
  /// Of bools. Null for all leaves.
  const ResolvedLeaves* mask;
  std::size_t min_size;
  Quantizing* outer;
  /// Whether a stage inside it has called average_like.
  bool has_average = false;
};

struct RateChanges;

struct Surroundings {
  /// The innermost.
  Quantizing* quantizing = nullptr;
  /// For rounding quantized state on this step; 0 outside quantized_state.
  std::uint64_t quantizing_seed = 0;
  bool lazy_rows = false;
  /// Half-typed parameters will be stepped as f32, though `init` is shown their own memory.
  bool widens_halves = false;
  /// Much of the state may never be written, so large zeros are to take no memory until then.
  bool untouched_zeros = false;
  /// The rates that libtorch::Optimizer was told to use on this step.
  const RateChanges* rate_changes = nullptr;
  /// The rates here are not learning rates, as the radius of `sam` is not, so schedulers leave them alone.
  bool hides_rates = false;
};

Surroundings& surroundings();

/// Undoes, when it dies, the changes that were made to `surroundings()` while it lived.
class Surrounded {
 public:
  Surrounded() : outer_(surroundings()) {}
  Surrounded(const Surrounded&) = delete;
  ~Surrounded() { surroundings() = outer_; }

 private:
  Surroundings outer_;
};

/// Chooses the leaves of one new average that the surroundings want in 8 bits.
class Quantizer {
 public:
  explicit Quantizer(Average kind);

  bool takes(PathHash path, const Shape& shape) const;
  DType dtype() const { return dtype_; }

 private:
  DType dtype_;
  /// For each quantized_state, its min_size and the leaves outside its mask.
  std::vector<std::pair<std::size_t, std::unordered_set<PathHash>>> limits_;
};

}  // namespace optx::detail
