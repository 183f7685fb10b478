#include <algorithm>

#include "checkpoint/rotation.hpp"
#include "mpi/ranks.hpp"
#include "optx/mpi.hpp"
#include "optx/mpi/checkpoint_manager.hpp"
#include "support/arguments.hpp"
#include "support/messages.hpp"

namespace optx::mpi {

using namespace detail;

namespace {

using Lines = std::vector<std::string>;

/// Runs `part` on rank 0, and gives every rank its result or its error.
Lines from_rank_0(const Ranks& ranks, FunctionRef<Lines()> part) {
  Lines lines;
  ranks.run_collectively([&] {
    if (ranks.own() == 0) lines = part();
  });
  return ranks.lines_of(0, lines);
}

bool holds_on_rank_0(const Ranks& ranks, FunctionRef<bool()> test) {
  return !from_rank_0(ranks, [&] { return test() ? Lines(1) : Lines(); }).empty();
}

/// The step and then the files that were passed over; nothing without a step.
Lines lines_of(const ResumePoint& point) {
  if (!point.step) return {};
  Lines lines{std::to_string(*point.step)};
  lines.insert(lines.end(), point.passed_over.begin(), point.passed_over.end());
  return lines;
}

/// Calls `read` on all ranks with the step that rank 0 finds, and again if a saver removes that file first.
void read_latest(const Ranks& ranks, const CheckpointFolder& folder, FunctionRef<ResumePoint()> find,
                 FunctionRef<void(std::int64_t step, Lines passed_over)> read) {
  while (true) {
    const Lines lines = from_rank_0(ranks, [&] { return lines_of(find()); });
    if (lines.empty()) return;
    const std::int64_t step = std::stoll(lines[0]);
    try {
      return read(step, {lines.begin() + 1, lines.end()});
    } catch (const std::exception&) {
      if (holds_on_rank_0(ranks, [&] { return std::ranges::binary_search(folder.steps(), step); })) throw;
    }
  }
}

}  // namespace

CheckpointManager::CheckpointManager(std::filesystem::path folder, MPI_Comm comm,
                                     const CheckpointManagerOptions& options)
    : comm_(comm) {
  const Ranks ranks("mpi::CheckpointManager", comm);
  ranks.run_collectively(
      [&] { folder_ = std::make_shared<CheckpointFolder>(ranks.function(), std::move(folder), options); });
}

void CheckpointManager::save(std::int64_t step, const TreeView& params, const StateView& state,
                             const SaveCheckpointOptions& options) const {
  const Ranks ranks(folder_->function, comm_);
  ranks.require_same({fmt::format("step {}", step)});
  SaveCheckpointOptions marked = options;
  std::optional<Rotation> rotation;
  ranks.run_collectively([&] {
    Arguments(ranks.function()).at_least("step", step, 0);
    require_user_metadata(in_file(ranks.function(), path(step)), options.metadata);
    if (ranks.own() == 0) marked.metadata.merge(rotation.emplace(folder_, step, params, state).marks());
  });
  try {
    save_checkpoint(path(step), params, state, comm_, marked);
  } catch (const std::exception&) {
    // An error loses its type between ranks, so the mount may or may not have refused to replace the file.
    if (!holds_on_rank_0(ranks, [&] { return rotation && rotation->make_room(); })) throw;
    save_checkpoint(path(step), params, state, comm_, marked);
  }
  ranks.run_collectively([&] {
    if (rotation) rotation->finish();
    rotation.reset();
  });
}

std::optional<ResumedCheckpoint> CheckpointManager::restore(const TreeRef& params, const StateRef& state,
                                                            const RestoreCheckpointOptions& options) const {
  const auto find = [&] {
    ResumePoint point = find_resume_point(*folder_);
    point.require_sound_or_empty(*folder_);
    return point;
  };
  std::optional<ResumedCheckpoint> resumed;
  read_latest(Ranks(folder_->function, comm_), *folder_, find, [&](std::int64_t step, Lines passed_over) {
    resumed = {restore_checkpoint(path(step), params, state, comm_, options), step, std::move(passed_over)};
  });
  return resumed;
}

std::optional<Shapes> CheckpointManager::load_shapes() const {
  const Ranks ranks(folder_->function, comm_);
  std::optional<Shapes> shapes;
  read_latest(
      ranks, *folder_, [&] { return find_resume_point(*folder_); },
      [&](std::int64_t step, const Lines&) {
        ranks.run_collectively([&] { shapes = optx::load_shapes(path(step)); });
      });
  return shapes;
}

std::optional<std::int64_t> CheckpointManager::latest_step() const {
  const Lines lines =
      from_rank_0(Ranks(folder_->function, comm_), [&] { return lines_of(find_resume_point(*folder_)); });
  return lines.empty() ? std::nullopt : std::optional<std::int64_t>(std::stoll(lines[0]));
}

std::vector<std::int64_t> CheckpointManager::steps() const {
  const Lines lines = from_rank_0(Ranks(folder_->function, comm_), [&] {
    Lines own;
    for (const std::int64_t step : folder_->steps()) own.push_back(std::to_string(step));
    return own;
  });
  std::vector<std::int64_t> steps;
  for (const std::string& line : lines) steps.push_back(std::stoll(line));
  return steps;
}

std::filesystem::path CheckpointManager::path(std::int64_t step) const { return folder_->path_of(step); }

}  // namespace optx::mpi
