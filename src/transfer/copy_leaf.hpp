// Copying what one struct keeps for one leaf.
#pragma once

#include "transfer/changes.hpp"

namespace optx::detail {

/// True for the same field and shape, and dtypes that convert.
bool fits(const CarriedItem& from, const CarriedItem& to);
void copy_item(CarriedItem& from, CarriedItem& to);

enum class LeafOutcome : std::uint8_t {
  copied,
  /// It starts like a new leaf, within a struct that goes on.
  reset,
  /// The old struct has nothing to give it.
  unrelated,
};

/// Copies all the fields that can follow the leaf, or none: moments with and without a history do not go
/// together.
LeafOutcome copy_leaf(CarriedPart& from, CarriedPart& to, PathHash path, const LeafChange& change);

}  // namespace optx::detail
