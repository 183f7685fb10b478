// The objective along a direction, as both line searches see it.
#pragma once

#include "compose/definition.hpp"

namespace optx::detail {

struct LinePoint {
  double rate;
  double value;
  double slope;
  /// Of all the parameters.
  TreeView grad;
};

/// True for the `grad` of a state that stores none.
inline bool stores_no_grad(const Tree& grad) { return grad.kind() == TreeKind::dict && grad.size() == 0; }

class Line {
 public:
  /// Declares what a line search needs, and checks it before each call.
  template <class S>
  static Builder<S> stage(const char* name) {
    Builder<S> stage(name);
    stage.needs_cpu("line searches");
    stage.needs_params().needs_extra_args({"value", "grad", "value_fn"}).mixes_rows().needs_all_leaves();
    stage.check([](Updates& updates, S& state) { check(updates, state.learning_rate, state.grad); });
    return stage;
  }

  /// The direction is the updates so far. `last_point` is the state's `point`.
  Line(Updates& updates, std::int64_t last_point);

  /// Whether the parameters have changed since the last search, as by a projection. The direction is then cut
  /// to its part along the gradient, since any other can be projected back onto a point that is no minimum.
  bool was_moved() const { return was_moved_; }
  const LinePoint& start() const { return start_; }
  /// Calls value_fn.
  LinePoint at(double rate) const;
  /// Ends the search: the updates become the step to `point`, which the state remembers.
  template <class S>
  void move_to(const LinePoint& point, S& state) && {
    state.learning_rate = point.rate;
    state.value = point.value;
    state.point = hash_at(point.rate);
    step_to(point, state.grad);
  }

 private:
  static void check(Updates& updates, double last_rate, const Tree& stored_grad);
  std::int64_t hash_at(double rate) const;
  void step_to(const LinePoint& point, Tree& grad);

  Updates& updates_;
  Tree direction_;
  LinePoint start_;
  bool was_moved_;
};

/// What an objective depends on: the leaves that a stage does not cover too. Master weights stand in for
/// theirs.
TreeView all_params(const Plan& plan);

/// By how much a condition `excess <= 0` fails; infinity for NaN.
double violation(double excess);

/// Whether a state's `point` is that of these parameters.
bool is_point_of(std::int64_t point, const TreeView& params);

}  // namespace optx::detail
