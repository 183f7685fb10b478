// L-BFGS's model of the objective, and its minimum within bounds (Byrd, Lu, Nocedal and Zhu 1995).
#pragma once

#include <deque>

#include "minimize/objective.hpp"

namespace optx::detail {

class Curvature {
 public:
  /// A step s and the change y of the gradient over it, both divided by |s|, which leaves the model the same.
  struct Pair {
    Vector s;
    Vector y;
    double s_dot_y;
  };

  explicit Curvature(std::size_t memory_size) : memory_size_(memory_size) {}

  bool is_empty() const { return pairs_.empty(); }
  void clear() { pairs_.clear(); }
  /// Leaves out a step along which the objective does not curve upwards.
  void learn(const Evaluated& from, const Evaluated& to);

  /// The point within the box to search towards.
  Vector target(const Evaluated& point, const Box& box) const;

 private:
  /// -H g, by the two-loop recursion.
  Vector newton_step(Vector gradient, double theta) const;

  std::size_t memory_size_;
  /// The oldest first.
  std::deque<Pair> pairs_;
  /// The model's Hessian starts from this times I, once there is a pair.
  double theta_ = 1;
};

}  // namespace optx::detail
