// What the fields of a state mean, for the functions that move a state without its transformation:
// carry_state, restores and warm starts.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "optx/detail/ledger_notes.hpp"

namespace optx {

namespace detail {
struct Provenance;
}

/// What `init` learns about a stage: its leaves, and what the stages before it make of the gradient. It also
/// keeps how many steps each leaf has missed. A state of your own gets one by having a member called
/// `ledger`, which is not listed in OPTX_STATE.
struct StateLedger {
  /// For optx's own use.
  std::shared_ptr<const detail::Provenance> provenance{};
  std::vector<std::int64_t> missed{};
  std::optional<detail::SetRate> set_rate{};
  detail::ParamSamples samples{};
};

// Markers for OPTX_STATE's list, as in `OPTX_STATE(SlowState, optx::holds::parameters(slow))`. They nest.
namespace holds {

/// A copy of the parameters. What a restore or a warm start does not find in the file is taken from them.
template <class Field>
Field parameters(Field&& field) {
  return std::forward<Field>(field);
}

/// A sum or an average of the incoming updates. With a StateLedger, it is carried only to a stage whose
/// updates have the same sign and units.
template <class Field>
Field mean(Field&& field) {
  return std::forward<Field>(field);
}

/// The same for their squares or magnitudes, which have no sign.
template <class Field>
Field mean_square(Field&& field) {
  return std::forward<Field>(field);
}

/// The std::int64_t count of steps, of which the StateLedger tells each leaf's share.
template <class Field>
Field step_count(Field&& field) {
  return std::forward<Field>(field);
}

/// The std::int64_t step at which a rate is read. It is carried between states of different types too.
template <class Field>
Field schedule_step(Field&& field) {
  return std::forward<Field>(field);
}

/// Something computed from all of a leaf's rows, which the rest of the state cannot do without. When
/// carry_state moves those rows, the leaf starts afresh in this struct; if it is a number, only that does.
template <class Field>
Field mix_of_rows(Field&& field) {
  return std::forward<Field>(field);
}

/// An inner state that was made for other shapes than the parameters', such as those of a projection. When
/// carry_state moves a leaf's rows, the leaf starts afresh in it.
template <class Field>
Field other_shapes(Field&& field) {
  return std::forward<Field>(field);
}

/// A Tree whose structure, shapes and dtypes may change from step to step. A restore takes the file's.
template <class Field>
Field any_layout(Field&& field) {
  return std::forward<Field>(field);
}

}  // namespace holds
}  // namespace optx
