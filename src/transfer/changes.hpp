// What CarryOptions mean for each parameter.
#pragma once

#include <list>

#include "optx/carry_state.hpp"
#include "tensor/reindex.hpp"
#include "transfer/carried_parts.hpp"

namespace optx::detail {

struct LeafChange {
  /// It is excluded, or its rows have moved and no state knows its shape.
  bool starts_fresh = false;
  Shape old_shape{};
  Shape new_shape{};
  /// A bit for each axis that the options name, even if they leave its rows where they are.
  unsigned named = 0;
  MovedAxes axes{};
  /// For copies of the parameters: the same, without the rows that are known to have new values.
  MovedAxes axes_of_copies{};
  std::optional<TensorView> old_values{};

  /// A bit for each axis that has indices.
  unsigned moved() const;
  /// Whether some row is new, or shares its old row with another.
  bool adds_rows() const;
};

class Changes {
 public:
  /// Refuses options that do not fit the states. It borrows the options.
  Changes(const CarriedState& from, const CarriedState& into, const CarryOptions& options);

  const LeafChange& of(PathHash param) const;

 private:
  void add_rows(const CarriedRows& rows, const CarriedState& from, const CarriedState& into);
  void add_old_params(const TreeView& old_params, const CarriedState& from);
  void find_split_rows(const CarriedState& into);

  std::unordered_map<PathHash, LeafChange> leaves_;
  /// Indices that the caller did not write out.
  std::list<std::vector<std::int64_t>> made_;
};

}  // namespace optx::detail
