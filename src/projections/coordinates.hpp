#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "optx/detail/function_ref.hpp"
#include "optx/tree_view.hpp"

namespace optx::detail {

/// The float values of a tree as one vector, beside those of up to two other trees of the same shapes.
class Coordinates {
 public:
  struct Companion {
    std::string_view name;
    const TreeView& tree;
    /// One number may stand for the whole tree.
    bool may_be_number = false;
  };
  struct Values {
    double x;
    /// The companions' values, or 0.
    double first;
    double second;
  };

  Coordinates(std::string_view function, const TreeRef& tree,
              std::initializer_list<Companion> companions = {});

  std::size_t size() const { return size_; }
  /// Refuses the values unless `holds` for all. `expected` completes "expected ... at the leaf".
  void require(std::string_view expected, FunctionRef<bool(const Values&)> holds) const;
  void require_finite() const;
  void read(FunctionRef<void(const Values&)> visit) const;
  void rewrite(FunctionRef<double(const Values&)> replace) const;

 private:
  struct Part {
    std::string path;
    TensorView x;
    std::vector<TensorView> companions{};
  };

  void add_companion(const TreeView& tree, const Companion& companion);
  static void walk(const Part& part, bool writes, FunctionRef<double(const Values&)> visit);

  std::string_view function_;
  std::vector<Part> parts_;
  std::size_t size_ = 0;
};

}  // namespace optx::detail
