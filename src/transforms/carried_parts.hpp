// The structs of a state as carry_state compares them.
#pragma once

#include "tree/state_parts.hpp"

namespace optx::detail {

/// A number, a Tensor, or one leaf of a tree.
struct CarriedItem {
  /// As the report names it.
  std::string place;
  std::string field;
  bool of_leaf;
  TensorView values;
  bool used = false;
};

struct CarriedLeaf {
  /// Positions among the part's items.
  std::vector<std::size_t> items{};
  Signal input{};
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
  std::string_view rule{};

  bool knows_leaves = false;
  bool sharded = false;
  bool has_tensors = false;
  bool has_means = false;
  bool has_mean_squares = false;
  bool used = false;
};

std::vector<CarriedPart> carried_parts(ErasedState state);

}  // namespace optx::detail
