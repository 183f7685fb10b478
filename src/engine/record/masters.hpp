// Master weights, which stand in for half-typed parameters. They must follow a parameter that was changed
// from outside before any stage reads them.
#pragma once

#include "engine/record/bind.hpp"

namespace optx::detail {

struct Masters {
  /// The f32 copies. With corrections, it has memory only after refresh_masters_now.
  Column copies;
  std::optional<Column> corrections{};
};

/// Master weights that are worked out from the parameters and these i8 or i16 leaves whenever they are read.
Masters corrected_masters(const Scope& scope, const Column& corrections);

/// While it lives, these half-typed leaves are of f32, with their master weights for parameters.
class MastersInPlace {
 public:
  MastersInPlace(const Scope& scope, const Masters& masters);
  MastersInPlace(const MastersInPlace&) = delete;
  ~MastersInPlace();

  /// Later stages see the master weights too, until update_masters.
  void leave_in_place() { stays_ = true; }

 private:
  const Scope& scope_;
  /// The groups as they were.
  ByLeaf<const Group*> before_;
  bool stays_ = false;
};

/// Until `restore`, stages that read the parameters of these leaves read this column instead.
class OtherParams {
 public:
  OtherParams(const Scope& scope, const Column& values);

  /// `scope` has the same leaves.
  void restore(const Scope& scope) const;

 private:
  ByLeaf<const Group*> before_;
};

/// Adds the updates to the master weights, and gives the leaves their own parameters back.
void update_masters(const Scope& scope, const Masters& masters);

/// Appends the stage that brings master weights up to date, unless the group has none or has it already.
void refresh_master(const Scope& scope, Group& group);
/// Does so at once, for a stage that reads the parameters' memory itself.
void refresh_masters_now(const Scope& scope);

}  // namespace optx::detail
