// What CarryOptions mean for each parameter.
#pragma once

#include <list>

#include "optx/carry_state.hpp"
#include "transfer/carried_parts.hpp"
#include "transfer/leaf_change.hpp"

namespace optx::detail {

class Changes {
 public:
  /// Refuses options that do not fit the states. The options must outlive the result.
  Changes(const CarriedState& from, const CarriedState& into, const CarryOptions& options);

  const LeafChange& of(PathHash param) const;

 private:
  void add_rows(const LeafRemap& rows, const CarriedState& from, const CarriedState& into);
  void add_old_params(const TreeView& old_params, const CarriedState& from);
  void find_split_rows(const CarriedState& into);
  void find_changed_rows(const CarriedParam& old, const CarriedParam& next, LeafChange& change);

  std::unordered_map<PathHash, LeafChange> leaves_;
  /// Indices that the caller did not write out.
  std::list<std::vector<std::int64_t>> made_;
};

}  // namespace optx::detail
