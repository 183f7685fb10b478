// The manager after a run has gone back to an earlier step.
#include "io/files.hpp"
#include "optx/checkpoint.hpp"

namespace optx::test {
namespace {

namespace fs = std::filesystem;
using Steps = std::vector<std::int64_t>;

/// The values depend on the step alone, as in a run that repeats itself bit for bit.
Tree params_at(std::int64_t step) { return {{"w", counting({4}, static_cast<double>(step))}}; }

void save(const CheckpointManager& manager, const Steps& steps) {
  for (const std::int64_t step : steps) manager.save(step, params_at(step), EmptyState{});
}

/// By a new manager, as in the next process.
ResumedCheckpoint resume(const fs::path& folder) {
  const CheckpointManager manager(folder);
  Tree params = params_at(-1);
  EmptyState state;
  ResumedCheckpoint resumed = manager.restore(params, state).value();
  CHECK(params == params_at(resumed.step));
  CHECK(manager.latest_step() == resumed.step);
  return resumed;
}

TEST_CASE("a run resumes from the checkpoint that it saved last") {
  const Folder folder;
  const CheckpointManager manager(folder.path(), {.max_to_keep = GENERATE(1, 2, 3, 100)});
  const Steps steps = GENERATE(Steps{100, 200, 300, 150, 150, 160, 250, 400, 500},
                               Steps{100, 200, 300, 150, 200, 300, 150, 200, 300, 300},
                               Steps{300, 200, 100, 0, 300, 200, 300}, Steps{100, 200, 300, 200, 100, 200});
  for (const std::int64_t step : steps) {
    save(manager, {step});
    const ResumedCheckpoint resumed = resume(folder.path());
    CHECK((resumed.step == step && resumed.damaged.empty() && resumed.metadata.empty()));
  }
}

TEST_CASE("abandoned checkpoints stay until the run passes them, and go first then") {
  const Folder folder;
  const CheckpointManager manager(folder.path(), {.max_to_keep = 3});
  save(manager, {100, 200, 300, 150});
  CHECK(manager.steps() == Steps{100, 150, 200, 300});
  save(manager, {160, 170, 180});
  CHECK(manager.steps() == Steps{160, 170, 180, 200, 300});
  save(manager, {250});
  CHECK(manager.steps() == Steps{170, 180, 250, 300});
  save(manager, {350});
  CHECK(manager.steps() == Steps{180, 250, 350});
}

TEST_CASE("going back again and again does not fill the folder") {
  const Folder folder;
  const CheckpointManager manager(folder.path(), {.max_to_keep = 2});
  save(manager, {90, 80, 70, 60, 50, 40});
  CHECK(manager.steps() == Steps{40, 50, 80, 90});
}

TEST_CASE("a copy of the checkpoints resumes alike, whatever their times") {
  const Folder folder, copy;
  const CheckpointManager manager(folder.path());
  save(manager, {100, 200, 300, 150});
  for (const std::int64_t step : manager.steps())
    fs::copy_file(manager.path(step), copy.path() / manager.path(step).filename());
  CHECK(resume(copy.path()).step == 150);
  fs::remove(CheckpointManager(copy.path()).path(150));
  CHECK(resume(copy.path()).step == 300);
}

TEST_CASE("checkpoints that no manager saved are ordered by step") {
  const Folder folder;
  const CheckpointManager manager(folder.path(), {.max_to_keep = 5});
  for (const int step : {100, 300, 200}) save_checkpoint(manager.path(step), params_at(step), EmptyState{});
  CHECK(resume(folder.path()).step == 300);
  save(manager, {150});
  CHECK(resume(folder.path()).step == 150);
  save_checkpoint(manager.path(200), params_at(200), EmptyState{}, {.metadata = {{"try", "2"}}});
  CHECK(resume(folder.path()).step == 200);
}

TEST_CASE("damage does not bring an abandoned checkpoint back unnoticed") {
  const Folder folder;
  const CheckpointManager manager(folder.path());
  save(manager, {100, 200, 300, 150});
  const fs::path last = manager.path(150);
  std::int64_t expected = 100;
  SECTION("a flipped bit") { flip_last_bit(last); }
  SECTION("a cut in the header") { fs::resize_file(last, header_of(last).find("optx.tree")); }
  SECTION("nothing left") {
    fs::resize_file(last, 0);
    expected = 300;
  }
  const ResumedCheckpoint resumed = resume(folder.path());
  CHECK(resumed.step == expected);
  check_mentions(resumed.damaged.at(0), {"step-150"});
}

TEST_CASE("a folder in which only abandoned checkpoints are sound is an error") {
  const Folder folder;
  const CheckpointManager manager(folder.path());
  save(manager, {300, 150});
  flip_last_bit(manager.path(150));
  Tree params = params_at(0);
  EmptyState state;
  CHECK_REFUSED(manager.restore(params, state), "step-150", "abandoned", "step-300");
  CHECK(!manager.latest_step());
}

TEST_CASE("a run that fell back past a damaged checkpoint goes on") {
  const Folder folder;
  const CheckpointManager manager(folder.path());
  save(manager, {100, 200, 300});
  flip_last_bit(manager.path(300));
  CHECK(resume(folder.path()).step == 200);
  for (const std::int64_t step : {250, 300}) {
    save(manager, {step});
    const ResumedCheckpoint resumed = resume(folder.path());
    CHECK((resumed.step == step && resumed.damaged.empty()));
  }
}

TEST_CASE("a refused save abandons nothing") {
  const Folder folder;
  const CheckpointManager manager(folder.path());
  save(manager, {100, 200});
  CHECK_REFUSED(manager.save(150, params_at(150), EmptyState{}, {.metadata = {{"a", "\xff"}}}), "UTF-8");
  CHECK(resume(folder.path()).step == 200);
}

}  // namespace
}  // namespace optx::test
