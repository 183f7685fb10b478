#include "checkpoint/restore.hpp"

#include <set>

#include "checkpoint/marks.hpp"
#include "checkpoint/runs.hpp"
#include "compose/restore_advice.hpp"
#include "io/safetensors/flatten.hpp"
#include "io/safetensors/unflatten.hpp"
#include "state/swapped.hpp"
#include "support/messages.hpp"
#include "tree/stored.hpp"

namespace optx::detail {
namespace {

void require_same_type(const Archive& archive, const StoredTensor& stored, const TensorView& memory,
                       const PartField* field) {
  const LeafType type = stored.type();
  if (is_restorable(type, memory, field)) return;
  fail(archive.where, "tensor {}: expected {}{}, but the file has {}{}{}", in_quotes(stored.name),
       to_string(memory.dtype()), to_string(memory.shape()), to_string(type.dtype), to_string(type.shape),
       type.shape != memory.shape() ? "; load_shapes gives the shapes of its parameters" : "");
}

void require_allowed(const Archive& archive, const RestoredCheckpoint& result,
                     const RestoreCheckpointOptions& options, const StateView& state) {
  std::string reasons;
  if (!result.missing.empty() && !options.allow_missing)
    reasons = fmt::format("missing from the file: {} (see allow_missing)", in_quotes(result.missing));
  if (!result.unexpected.empty() && !options.allow_unexpected) {
    reasons += fmt::format("{}unexpected in the file: {} (see allow_unexpected)", reasons.empty() ? "" : "; ",
                           in_quotes(result.unexpected));
  }
  if (!reasons.empty()) fail(archive.where, "{}{}", reasons, restore_advice(state));
}

}  // namespace

Shapes shapes_in(const Archive& archive) {
  constexpr std::string_view kParams = "params";
  Shapes shapes;
  for (const StoredTensor& tensor : archive.tensors) {
    if (!archive.is_checkpoint()) {
      shapes.emplace(tensor.name, tensor.type().shape);
    } else if (is_within(tensor.name, kParams)) {
      shapes.emplace(tensor.name.substr(std::min(kParams.size() + 1, tensor.name.size())),
                     tensor.type().shape);
    }
  }
  return shapes;
}

PendingRestore::PendingRestore(std::string_view function, Archive archive, const TreeRef& params,
                               const StateRef& state, const RestoreCheckpointOptions& options,
                               AbsentState absent_state)
    : archive_(std::move(archive)), keep_hyperparams_(options.keep_hyperparams) {
  require_not_swapped(function, erased_state(state));
  require_checkpoint(archive_);
  require_same_optimizer(archive_.where, archive_.metadata, state);
  SavedState saved{archive_.where, archive_.metadata, {}, [&](std::string_view name) {
                     return load_tensor(archive_.at(name));
                   }};
  for (const StoredTensor& stored : archive_.tensors) saved.names.insert(saved.names.end(), stored.name);
  const StateRestore& own = state_.emplace(state, saved);
  rates_ = PendingRates(archive_.where, archive_.metadata, state);

  std::set<std::string_view> matched;
  const auto match = [&](const std::string& name, const TensorView& memory,
                         const PartField* field = nullptr) {
    const StoredTensor* stored = archive_.find(name);
    if (stored == nullptr) {
      result_.missing.push_back(name);
      return false;
    }
    require_same_type(archive_, *stored, memory, field);
    transfers_.push_back({stored, memory});
    matched.insert(stored->name);
    return true;
  };
  const WithBuffers model(params);
  std::vector<std::string> unsaved_buffers;
  const std::vector<FileLeaf> named = named_leaves(archive_.where, model.tree, "params").leaves;
  auto next = named.begin();
  for_each_leaf(Node(model.tree), [&](const Path& place, const Node&) {
    const auto& [name, memory] = *next++;
    if (memory && model.buffers.contains(place.hash) && archive_.find(name) == nullptr)
      return unsaved_buffers.push_back(name);
    if (memory && match(name, *memory)) restored_params_.emplace(place.hash, *memory);
  });
  for (const StateTensor* tensor : own.tensors()) match(tensor->name, tensor->memory, tensor->field);

  std::vector<const StoredTensor*> to_verify;
  for (const StoredTensor& stored : archive_.tensors) {
    if (is_within(stored.name, "extra") || is_within(stored.name, kRanksName) || own.has_read(stored.name))
      continue;
    if (!matched.contains(stored.name)) {
      if (absent_state == AbsentState::pass_over && is_within(stored.name, "state")) {
        passed_over_.push_back(stored.name);
        continue;
      }
      result_.unexpected.push_back(stored.name);
    }
    to_verify.push_back(&stored);
  }
  require_allowed(archive_, result_, options, state);
  result_.missing.insert(result_.missing.end(), unsaved_buffers.begin(), unsaved_buffers.end());
  verify_tensors(to_verify);
  result_.extra = read_extra(archive_);
  result_.metadata = user_metadata(archive_.metadata);
}

RestoredCheckpoint PendingRestore::write() {
  const auto run = archive_.metadata.find(kRunKey);
  note_restore(archive_.folder, run != archive_.metadata.end() ? run->second : "");
  read_tensors(transfers_, Verification::already_done);
  if (state_) result_.changed_hyperparams = state_->finish(restored_params_, keep_hyperparams_);
  rates_.write();
  return std::move(result_);
}

}  // namespace optx::detail
