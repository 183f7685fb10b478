// The structs of a state as carry_state compares them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "transfer/flat_state.hpp"

namespace optx::detail {

struct CarriedPart : PartTensors {
  /// The struct's name. A map of numbers goes by the struct and the field that hold it.
  std::string kind{};
  /// What reaches the parameters that the struct is for, whether or not it keeps a tensor for each.
  std::unordered_map<PathHash, Units> inputs{};
  LeafAges ages{};
  /// The number with that role, or null.
  const StateTensor* schedule_step = nullptr;
  /// From the ledger, or empty.
  std::string stage{};
  bool knows_leaves = false;
  bool sharded = false;
  bool used = false;
  /// The leaves that have gone to a new struct, so that its twin takes those of the next old one.
  std::unordered_set<PathHash> given{};
};

struct CarriedParam {
  std::string path;
  /// None if the state does not tell it.
  std::optional<Shape> shape;
  /// With those of a tied weight.
  LeafNames names{path};
  /// What `init` noted, or null in a state without a ledger.
  const ParamOutline* outline = nullptr;
  /// The state's copies of this parameter.
  StateTensors copies{};
};

struct CarriedState {
  explicit CarriedState(const FlatState& state);

  std::vector<CarriedPart> parts;
  /// False for a state such as plain SGD's, with or without master weights.
  bool knows_all_params = false;
  /// The parameters that the state knows of, in an order that is the same from run to run.
  std::map<PathHash, CarriedParam> params;
  /// For each path of the state's trees, the parameter there or, in a user's tree with more levels, above it.
  std::unordered_map<PathHash, PathHash> owners;
};

}  // namespace optx::detail
