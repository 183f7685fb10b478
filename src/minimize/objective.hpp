// The user's function and bounds, on all the parameters as one vector of doubles.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "optx/minimize.hpp"

namespace optx::detail {

using Vector = std::vector<double>;

double dot_of(const Vector& a, const Vector& b);
void add_to(Vector& target, double factor, const Vector& other);
Vector difference(const Vector& a, const Vector& b);

struct Evaluated {
  Vector x;
  double value = 0;
  Vector grad{};
  /// Empty if the value and the gradient are finite. Otherwise it says which is not, and where.
  std::string fault{};
};

/// By how much rounding may have changed a value of the objective.
double rounding_of(double value);
/// Whether the two values differ by no more than that.
bool is_rounding(const Evaluated& a, const Evaluated& b);
/// The change of the value. Where rounding hides it, as beside a large constant, the gradients give it.
double rise(const Evaluated& from, const Evaluated& to);

struct Box {
  Vector lower;
  Vector upper;

  double nearest(std::size_t i, double value) const { return std::min(std::max(value, lower[i]), upper[i]); }
  /// How many times `direction` fits between x and the bound that it points to.
  double room(std::size_t i, double x, double direction) const;
  double room(const Vector& x, const Vector& direction) const;
  bool has_bounds() const;
  /// See MinimizeProgress.
  double gradient_norm(const Evaluated& point) const;
};

/// Thrown to end a fit from any depth.
struct FitEnds : std::runtime_error {
  FitEnds(MinimizeStatus why, const std::string& message) : std::runtime_error(message), status(why) {}

  MinimizeStatus status;
};

class Objective {
 public:
  /// Checks the parameters and the bounds, and writes nothing.
  Objective(const ValueAndGrad& function, const TreeRef& params, const MinimizeOptions& options);

  const TreeRef& params() const { return params_; }
  const Box& box() const { return box_; }
  std::int64_t evaluations() const { return evaluations_; }
  /// The point of the least finite value, or without one the start.
  const Evaluated& best() const { return best_; }
  /// Makes `point` the best point, unless the best is lower by more than rounding.
  void prefer(const Evaluated& point);
  /// While `keeps` is false, no point becomes the best.
  void set_keeps_best(bool keeps) { keeps_best_ = keeps; }
  /// The machine epsilon of parameter i's dtype.
  double epsilon(std::size_t i) const { return epsilons_[i]; }

  /// Evaluates the nearest point to `x` that the bounds and the parameters' dtypes allow.
  Evaluated at(Vector x);

  // The conversions below take any tree like the parameters.
  Vector read(const TreeView& tree) const;
  void write(const Vector& values, const TreeRef& tree) const;

 private:
  Vector read_bound(const char* name, const std::optional<TreeView>& bound, double none) const;
  void check_box() const;
  /// A position's name for messages, such as "value 3 of 'dense/bias'".
  std::string name_of(std::size_t position) const;

  const ValueAndGrad& function_;
  TreeRef params_;
  Tree grad_;
  Box box_;
  std::int64_t max_evaluations_;
  std::int64_t evaluations_ = 0;
  std::vector<float> epsilons_;
  bool is_first_ = true;
  bool keeps_best_ = true;
  Evaluated best_;
};

}  // namespace optx::detail
