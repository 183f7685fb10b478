// A state as a list of its structs, with what their fields mean.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "state/ledger.hpp"
#include "state/state_fields.hpp"

namespace optx::detail {

/// A field that is not an inner state.
struct PartField {
  std::string name;
  Field field;
  /// As OPTX_STATE lists it, such as "holds::mean(mu)".
  std::string_view listed;

  /// `marker` is the name of a function of optx::holds.
  bool holds(std::string_view marker) const;
  /// Null for a number or a Tensor.
  Tree* tree() const;
};

/// Each leaf's own count of steps.
using LeafAges = std::unordered_map<PathHash, std::int64_t>;

/// A QuantizedState lies here, within the place that it leaves to its inner state.
inline constexpr std::string_view kQuantizedPlace = "optx.quantized/";

/// One struct, without the states inside it.
struct StatePart {
  ErasedState state;
  /// The fields that lead to it, each followed by "/", as in "1/inner_state/".
  std::string place;
  /// The position in the list of the part that holds it, and its name there.
  std::optional<std::size_t> parent;
  std::string name;
  /// It lies within a field that holds::other_shapes.
  bool has_other_shapes = false;
  std::vector<PartField> fields{};

  /// Null if it has none.
  StateLedger* ledger() const { return state.type->ledger(state.object); }
  const Provenance* provenance() const { return ledger() != nullptr ? ledger()->provenance.get() : nullptr; }
  template <class S>
  S* as() const {
    return state.type->id == typeid(S) ? static_cast<S*>(state.object) : nullptr;
  }
  /// The std::int64_t field with this marker, or null.
  std::int64_t* counter(std::string_view marker) const;
  /// Its first tree of a fixed layout, or null. That has a tensor for each of its leaves.
  const PartField* leaf_tree() const;
  /// Those of `leaf_tree`.
  std::vector<PathHash> leaves() const;

  /// Empty without a ledger. A leaf keeps its age if this is given to `set_ages` after the count has changed.
  LeafAges ages() const;
  /// The leaves in `missed` have missed that many steps instead.
  void set_ages(const LeafAges& ages, const std::unordered_map<PathHash, std::int64_t>& missed = {}) const;
  /// `set_ages` for a ledger that covers `leaves` already. It allocates nothing.
  void set_covered_ages(const LeafAges& ages, const std::unordered_map<PathHash, std::int64_t>& missed) const;
};

/// In order, each before those inside it.
std::vector<StatePart> parts_of(ErasedState state);

}  // namespace optx::detail
