// A state as named tensors, which is how checkpoints and libtorch's archives hold it.
#pragma once

#include <string>
#include <vector>

#include "io/safetensors/header.hpp"
#include "optx/state.hpp"
#include "optx/tree_file.hpp"
#include "state/state_parts.hpp"

namespace optx::detail {

/// What the names of a state's tensors start with.
inline constexpr std::string_view kStatePrefix = "state/";

/// Where a checkpoint has what only MPI's ranks read; see mpi/own_state.hpp.
inline constexpr std::string_view kRanksName = "ranks";

struct StateTensor {
  /// "state/FIELDS/PATH".
  std::string name;
  TensorView memory;
  const StatePart* part;
  const PartField* field;
  /// Within the field's tree.
  PathHash path;

  /// The name of the steps that its leaf has missed: "missed_steps" in place of the field.
  std::string missed_steps_name() const;
};

/// "state/0" for the place "0/".
std::string name_of(const StatePart& part);
std::string name_of(const StatePart& part, const PartField& field);

/// Who saves a state. All ranks write the zeros of frozen parameters out, since the metadata, which would
/// name them, is rank 0's.
enum class Savers : std::uint8_t { one_process, all_ranks };

/// It borrows the state. An absent leaf costs it no name, so a group costs nothing for other groups' leaves.
struct FlatState {
  FlatState(std::string_view where, const StateView& state);
  FlatState(const FlatState&) = delete;

  struct Stored {
    /// With an i64 for each leaf that has missed a step.
    std::vector<StateTensor> tensors;
    /// The version, and the keys that describe the state.
    Metadata metadata;
  };
  /// What a file holds of it.
  Stored stored(std::string_view where, Savers savers) const;

  const std::vector<StatePart> parts;
  /// Of the listed fields.
  std::vector<StateTensor> tensors;
  /// Of the trees that may have any, by their names.
  Metadata layouts;
};

/// The name of each struct in a state, by its place: {"state": "chain", "state/0": "ScaleByAdamState"}.
Metadata struct_names(const StateView& state);

/// Refuses a file's metadata if some struct of the state has another meaning there.
void require_same_rules(std::string_view where, const Metadata& metadata, const StateView& state);
/// The same, or if it has another name.
void require_same_optimizer(std::string_view where, const Metadata& metadata, const StateView& state);

}  // namespace optx::detail
