#include <algorithm>
#include <cerrno>
#include <charconv>
#include <map>
#include <set>

#include "io/abandoned.hpp"
#include "io/flatten.hpp"
#include "io/messages.hpp"
#include "io/replace.hpp"
#include "io/restore.hpp"
#include "optx/checkpoint.hpp"
#include "support/arguments.hpp"
#include "support/text.hpp"

namespace optx {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kManager = "CheckpointManager";
constexpr std::string_view kSave = "save_checkpoint";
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
    names.push_back(detail::to_utf8(entry->path().filename()));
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

/// The checkpoints of a folder. An abandoned one is a file that the record of some other names.
class Survey {
 public:
  /// A system error is passed over for a file whose step is at most `spare_up_to`.
  explicit Survey(const CheckpointManager& manager, std::int64_t spare_up_to = -1) {
    for (const std::int64_t step : manager.steps()) {
      detail::CheckpointMarks& marks = files_[step];
      std::error_code error;
      if (!fs::is_regular_file(manager.path(step), error) && !error) continue;
      try {
        marks = detail::read_marks(kManager, manager.path(step));
        if (marks.identity.empty()) unreadable_.insert(step);
      } catch (const detail::SystemError& failure) {
        // The process that saves may just have removed it.
        if (step > spare_up_to && failure.code() != ENOENT) throw;
      }
      for (const auto& entry : marks.abandoned.identities) named_.insert(entry);
      serial_ = std::max(serial_, marks.abandoned.serial);
    }
  }

  bool is_abandoned(std::int64_t step) const {
    return files_.contains(step) && named_.contains({step, files_.at(step).identity});
  }
  /// Whether it was read, and had no checkpoint's metadata.
  bool is_unreadable(std::int64_t step) const { return unreadable_.contains(step); }

  /// Both are in descending order.
  std::vector<std::int64_t> current() const { return steps(false); }
  std::vector<std::int64_t> abandoned() const { return steps(true); }

  /// What a checkpoint of `step` must record, if anything. It repeats the earlier records, so that they
  /// outlast the files that hold them.
  std::optional<detail::AbandonedRecord> record_for(std::int64_t step) const {
    detail::AbandonedRecord record{serial_ + 1};
    for (const auto& [each, marks] : files_) {
      if (each != step && !marks.identity.empty() && (each > step || is_abandoned(each)))
        record.identities[each] = marks.identity;
    }
    const bool is_named =
        std::any_of(named_.begin(), named_.end(), [&](const auto& entry) { return entry.first == step; });
    return is_named || !record.identities.empty() ? std::optional(record) : std::nullopt;
  }

 private:
  std::vector<std::int64_t> steps(bool abandoned) const {
    std::vector<std::int64_t> found;
    for (auto file = files_.rbegin(); file != files_.rend(); ++file) {
      if (is_abandoned(file->first) == abandoned) found.push_back(file->first);
    }
    return found;
  }

  std::map<std::int64_t, detail::CheckpointMarks> files_;
  std::set<std::pair<std::int64_t, std::string>> named_;
  std::set<std::int64_t> unreadable_;
  std::uint64_t serial_ = 0;
};

/// The steps that may go once `step` is saved into the folder that `before` describes.
std::vector<std::int64_t> surplus(const Survey& before, std::int64_t step, std::size_t max_to_keep) {
  // Both in the order in which they are worth keeping.
  std::vector<std::int64_t> reached{step};
  std::vector<std::int64_t> ahead;
  for (const std::int64_t each : before.current()) {
    if (each < step) reached.push_back(each);  // This save only abandons the later ones.
  }
  for (const std::int64_t each : before.abandoned()) {
    if (each != step) (each < step ? reached : ahead).push_back(each);
  }
  std::vector<std::int64_t> steps;
  for (const std::vector<std::int64_t>* group : {&reached, &ahead}) {
    for (std::size_t i = group->size(); i > max_to_keep; --i) steps.push_back((*group)[i - 1]);
  }
  return steps;
}

/// The error that `use` gives if it finds a file damaged.
std::optional<std::string> damage_in(detail::FunctionRef<void()> use) {
  try {
    use();
    return std::nullopt;
  } catch (const DamagedFileError& error) {
    return error.what();
  }
}

void verify(const fs::path& path) {
  const detail::Archive archive(kManager, path);
  detail::require_checkpoint(archive);
  detail::verify_tensors(archive.all());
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
  detail::FileContents contents = detail::checkpoint_contents(detail::in_file(kSave, path(step)), params,
                                                              state, options.extra, options.metadata);
  detail::make_folder(kManager, folder_);
  // What killed saves left goes first, since the disk may need the room.
  for (const std::string& name : names_in(folder_)) {
    if (step_in(detail::target_of_temporary(name))) remove_file(folder_ / detail::path_from_utf8(name));
  }
  // An old file that cannot be read must not cost the run its new one.
  const Survey before(*this, step);
  if (const auto record = before.record_for(step)) contents.metadata[detail::kAbandonedKey] = record->text();
  try {
    detail::write_contents(kSave, path(step), contents, true);
  } catch (const detail::CannotReplace&) {
    // Without a rename, a kill leaves a cut file under the very name that the resumed run needs next.
    if (!before.is_abandoned(step) && !damage_in([&] { verify(path(step)); })) throw;
    remove_file(path(step));
    detail::write_contents(kSave, path(step), contents, true);
  }
  for (const std::int64_t each : surplus(before, step, max_to_keep_)) remove_file(path(each));
}

std::optional<ResumedCheckpoint> CheckpointManager::restore(const TreeRef& params, const StateRef& state,
                                                            const RestoreCheckpointOptions& options) const {
  const Survey survey(*this);
  std::vector<std::string> damaged;
  std::optional<detail::PendingRestore> pending;
  std::int64_t resumed = 0;
  for (const std::int64_t step : survey.current()) {
    std::optional<std::string> damage;
    if (!pending) {
      damage = damage_in([&] {
        try {
          pending.emplace(kManager, path(step), params, state, options);
        } catch (const DamagedFileError&) {
          throw;
        } catch (const Error&) {
          verify(path(step));  // A file that does not fit is still passed over if it is damaged.
          throw;
        }
      });
      resumed = step;
    } else if (survey.is_unreadable(step)) {
      // It may have been saved last, and have abandoned the one that is resumed.
      damage = damage_in([&] { detail::Archive(kManager, path(step)); });
    }
    if (damage) damaged.push_back(std::move(*damage));
  }
  if (pending) return ResumedCheckpoint{pending->write(), resumed, std::move(damaged)};
  if (damaged.empty()) return std::nullopt;
  std::string message = damaged.front() + "; the folder has no sound checkpoint";
  if (const std::vector<std::int64_t> abandoned = survey.abandoned(); !abandoned.empty()) {
    message += fmt::format(", unless you want one that the run abandoned, such as {}: see restore_checkpoint",
                           file_name(abandoned.front()));
  }
  throw DamagedFileError(message);
}

std::optional<Shapes> CheckpointManager::load_shapes() const {
  const std::optional<std::int64_t> step = latest_step();
  return step ? std::optional(optx::load_shapes(path(*step))) : std::nullopt;
}

std::optional<std::int64_t> CheckpointManager::latest_step() const {
  for (const std::int64_t step : Survey(*this).current()) {
    if (!damage_in([&] { verify(path(step)); })) return step;
  }
  return std::nullopt;
}

}  // namespace optx
