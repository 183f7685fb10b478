#include "io/restore.hpp"

#include <set>

#include "io/flatten.hpp"
#include "io/json.hpp"
#include "io/messages.hpp"
#include "io/unflatten.hpp"

namespace optx::detail {
namespace {

bool is_within_any(std::string_view name, const std::set<std::string_view>& parents) {
  while (!parents.contains(name)) {
    const std::size_t slash = name.rfind('/');
    if (slash == std::string_view::npos) return false;
    name = name.substr(0, slash);
  }
  return true;
}

void require_same_type(const Archive& archive, const StoredTensor& stored, const TensorView& memory) {
  const LeafType type = stored.type();
  if (type.dtype == memory.dtype() && type.shape == memory.shape()) return;
  fail(archive.where, "tensor {}: expected {}{}, but the file has {}{}", in_quotes(stored.name),
       to_string(memory.dtype()), to_string(memory.shape()), to_string(type.dtype), to_string(type.shape));
}

void require_allowed(const Archive& archive, const RestoredCheckpoint& result,
                     const RestoreCheckpointOptions& options) {
  std::string reasons;
  if (!result.missing.empty() && !options.allow_missing)
    reasons = fmt::format("missing from the file: {} (see allow_missing)", in_quotes(result.missing));
  if (!result.unexpected.empty() && !options.allow_unexpected) {
    reasons += fmt::format("{}unexpected in the file: {} (see allow_unexpected)", reasons.empty() ? "" : "; ",
                           in_quotes(result.unexpected));
  }
  if (!reasons.empty()) fail(archive.where, "{}", reasons);
}

}  // namespace

void require_checkpoint(const Archive& archive) {
  if (!archive.is_checkpoint())
    fail(archive.where, "expected a checkpoint, got a file without an optimizer's state; load_tree reads it");
}

void require_same_structs(const Archive& archive, const StateView& state) {
  require_checkpoint(archive);
  const Metadata expected = struct_names(state);
  const auto compare = [&](JsonPath path, const JsonValue& stored) {
    const auto here = path.size() == 1 ? expected.find(path[0].key) : expected.end();
    if (here == expected.end() || here->second == stored.text) return;
    fail(archive.where, "it holds another optimizer's state: expected {} at {}, got {}",
         in_quotes(here->second), in_quotes(here->first), stored.describe());
  };
  scan_json(archive.where, archive.metadata.at(kStateKey), compare);
}

PendingRestore::PendingRestore(std::string_view function, const std::filesystem::path& path,
                               const TreeRef& params, const StateRef& state,
                               const RestoreCheckpointOptions& options, AbsentState absent_state)
    : archive_(function, path) {
  require_same_structs(archive_, state);
  const FileContents targets = checkpoint_contents(archive_.where, params, state, {}, {});
  std::set<std::string_view> matched;
  std::set<std::string_view> elsewhere;
  for (const auto& [name, memory] : targets.leaves) {
    if (!memory) {
      if (absent_state == AbsentState::pass_over && is_within(name, "state")) elsewhere.insert(name);
    } else if (const StoredTensor* stored = archive_.find(name)) {
      require_same_type(archive_, *stored, *memory);
      transfers_.push_back({stored, *memory});
      matched.insert(name);
    } else {
      result_.missing.push_back(name);
    }
  }

  std::vector<const StoredTensor*> to_verify;
  for (const StoredTensor& stored : archive_.tensors) {
    if (is_within(stored.name, "extra")) continue;
    if (!matched.contains(stored.name)) {
      if (is_within_any(stored.name, elsewhere)) {
        passed_over_.push_back(stored.name);
        continue;
      }
      result_.unexpected.push_back(stored.name);
    }
    to_verify.push_back(&stored);
  }
  require_allowed(archive_, result_, options);
  verify_tensors(to_verify);
  result_.extra = read_extra(archive_);
  result_.metadata = user_metadata(archive_.metadata);
}

RestoredCheckpoint PendingRestore::write() {
  read_tensors(transfers_, Verification::already_done);
  return std::move(result_);
}

}  // namespace optx::detail
