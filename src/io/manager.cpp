#include <algorithm>
#include <charconv>

#include "io/messages.hpp"
#include "io/restore.hpp"
#include "optx/checkpoint.hpp"
#include "support/arguments.hpp"

namespace optx {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kManager = "CheckpointManager";
constexpr std::string_view kStepPrefix = "step-";

std::string file_name(std::int64_t step) { return fmt::format("{}{}.safetensors", kStepPrefix, step); }

std::optional<std::int64_t> step_in(std::string_view name) {
  if (!name.starts_with(kStepPrefix)) return std::nullopt;
  std::int64_t step = -1;
  std::from_chars(name.data() + kStepPrefix.size(), name.data() + name.size(), step);
  return step >= 0 && name == file_name(step) ? std::optional(step) : std::nullopt;
}

std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    names.push_back(entry->path().filename().string());
  }
  if (error && error != std::errc::no_such_file_or_directory)
    detail::fail(detail::in_file(kManager, folder), "cannot list the folder: {}", error.message());
  return names;
}

void remove_file(const fs::path& path) {
  std::error_code error;
  fs::remove(path, error);
  if (error) detail::fail(detail::in_file(kManager, path), "cannot remove: {}", error.message());
}

/// The newest of `steps` for which `use` finds no damage. The errors of the newer ones go to `damaged`.
std::optional<std::int64_t> newest_sound(const std::vector<std::int64_t>& steps,
                                         std::vector<std::string>& damaged,
                                         detail::FunctionRef<void(std::int64_t)> use) {
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    try {
      use(*step);
      return *step;
    } catch (const DamagedFileError& error) {
      damaged.emplace_back(error.what());
    }
  }
  return std::nullopt;
}

}  // namespace

CheckpointManager::CheckpointManager(fs::path folder, const CheckpointManagerOptions& options)
    : folder_(std::move(folder)), max_to_keep_(static_cast<std::size_t>(options.max_to_keep)) {
  const detail::Arguments arguments(kManager);
  arguments.at_least("max_to_keep", options.max_to_keep, 1);
  if (folder_.empty()) arguments.refuse("folder", "a path", "an empty one");
}

fs::path CheckpointManager::path(std::int64_t step) const { return folder_ / file_name(step); }

std::vector<std::int64_t> CheckpointManager::steps() const {
  std::vector<std::int64_t> found;
  for (const std::string& name : names_in(folder_)) {
    if (const std::optional<std::int64_t> step = step_in(name)) found.push_back(*step);
  }
  std::sort(found.begin(), found.end());
  return found;
}

void CheckpointManager::save(std::int64_t step, const TreeView& params, const StateView& state,
                             const SaveCheckpointOptions& options) const {
  detail::Arguments(kManager).at_least("step", step, 0);
  detail::make_folder(kManager, folder_);
  // What killed saves left goes first, since the disk may need the room.
  for (const std::string& name : names_in(folder_)) {
    if (step_in(detail::AtomicFile::target_of(name))) remove_file(folder_ / name);
  }
  save_checkpoint(path(step), params, state, options);

  std::vector<std::int64_t> earlier = steps();
  std::erase_if(earlier, [&](std::int64_t each) { return each > step; });
  for (std::size_t i = 0; i + max_to_keep_ < earlier.size(); ++i) remove_file(path(earlier[i]));
}

std::optional<ResumedCheckpoint> CheckpointManager::restore(const TreeRef& params, const StateRef& state,
                                                            const RestoreCheckpointOptions& options) const {
  std::vector<std::string> damaged;
  std::optional<detail::PendingRestore> pending;
  const std::optional<std::int64_t> step = newest_sound(steps(), damaged, [&](std::int64_t each) {
    pending.emplace(kManager, path(each), params, state, options);
  });
  if (step && pending) return ResumedCheckpoint{pending->write(), *step, std::move(damaged)};
  if (damaged.empty()) return std::nullopt;
  throw DamagedFileError(damaged.front() + "; the folder has no sound checkpoint");
}

std::optional<std::int64_t> CheckpointManager::latest_step() const {
  std::vector<std::string> damaged;
  return newest_sound(steps(), damaged, [&](std::int64_t step) {
    const detail::Archive archive(kManager, path(step));
    detail::require_checkpoint(archive);
    detail::verify_tensors(archive.all());
  });
}

}  // namespace optx
