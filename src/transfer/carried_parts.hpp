// The structs of a state as carry_state compares them.
#pragma once

#include <map>

#include "state/state_parts.hpp"

namespace optx::detail {

/// A number, a Tensor, or one leaf of a tree.
struct CarriedItem {
  /// As the report names it.
  std::string place;
  std::string field;
  bool of_leaf;
  TensorView values;
  bool is_mirrored;
  /// By their markers.
  bool is_copy_of_params;
  bool is_mix_of_rows;
  bool used = false;
};

struct CarriedLeaf {
  /// Positions among the part's items.
  std::vector<std::size_t> items{};
  Units input{};
  /// The parameter at its path or, for a user's tree with more levels, above it.
  PathHash param = 0;
};

struct CarriedPart {
  StatePart part;
  std::vector<CarriedItem> items{};
  /// The parameters that it is for, whether or not it keeps a tensor for each.
  std::unordered_map<PathHash, CarriedLeaf> leaves{};
  LeafAges ages{};
  /// The position of the item that holds one.
  std::optional<std::size_t> schedule_step{};
  /// From its ledger, or empty.
  std::string stage{};

  bool knows_leaves = false;
  bool sharded = false;
  bool has_tensors = false;
  bool has_means = false;
  bool has_mean_squares = false;
  bool used = false;

  const StateFacts& facts() const;
};

struct CarriedParam {
  std::string path;
  /// None if the state does not tell it.
  std::optional<Shape> shape;
  /// With those of a tied weight.
  LeafNames names{path};
};

struct CarriedState {
  explicit CarriedState(ErasedState state);

  std::vector<CarriedPart> parts;
  /// Those that the state knows of. In an order that is the same from run to run.
  std::map<PathHash, CarriedParam> params;
};

}  // namespace optx::detail
