#include <cmath>
#include <optx/mpi/checkpoint_manager.hpp>

#include "io/files.hpp"
#include "mpi/world.hpp"

using namespace optx;
using namespace optx::test;

namespace {

using Steps = std::vector<std::int64_t>;

/// A run whose checkpoints go to a folder of rank 0.
struct ManagedRun {
  explicit ManagedRun(bool sharded) : tx(parallel(adam(0.1), sharded)) {}
  ManagedRun(const ManagedRun&) = delete;
  ~ManagedRun() { MPI_Barrier(world().comm); }

  void train_and_save(const Steps& steps) {
    for (const std::int64_t step : steps) {
      tx.step(params, mixed_gradient(0, static_cast<int>(step)), state);
      manager.save(step, params, state, {.metadata = {{"note", "kept"}}});
    }
  }

  Folder own;
  std::filesystem::path folder = text_of_rank_0(own.path().string());
  mpi::CheckpointManager manager{folder, world().comm, {.max_to_keep = 2}};
  GradientTransformation tx;
  Tree params = mixed_params();
  State state = tx.init(params);
};

}  // namespace

TEST_CASE("the ranks' manager rotates, and resumes whole with or without MPI") {
  ManagedRun run(GENERATE(false, true));
  CHECK(!run.manager.restore(run.params, run.state));
  CHECK((!run.manager.latest_step() && !run.manager.load_shapes()));
  run.train_and_save({1, 2, 3});
  CHECK(run.manager.steps() == Steps{2, 3});
  CHECK(run.manager.load_shapes() == load_shapes(run.manager.path(3)));

  Tree params = mixed_params();
  State state = run.tx.init(params);
  const ResumedCheckpoint resumed = run.manager.restore(params, state).value();
  CHECK((resumed.step == 3 && resumed.metadata == Metadata{{"note", "kept"}}));
  CHECK((params == run.params && state == run.state));

  State alone = adam(0.1).init(params);
  CHECK(CheckpointManager(run.folder).restore(params, alone).value().step == 3);
  run.train_and_save({1});
  CHECK(run.manager.latest_step() == 1);
}

TEST_CASE("all ranks pass over the same damaged and diverged checkpoints") {
  ManagedRun run(true);
  run.train_and_save({1});
  run.params["bias"] = Tensor::full(DType::f32, {5}, NAN);
  run.train_and_save({2, 3, 4});
  CHECK(run.manager.steps() == Steps{1, 3, 4});
  if (world().rank == 0) flip_last_bit(run.manager.path(4));
  const ResumedCheckpoint resumed = run.manager.restore(run.params, run.state).value();
  CHECK((resumed.step == 1 && resumed.damaged.size() == 2));

  if (world().rank == 0) {
    for (const int step : {1, 3}) std::filesystem::resize_file(run.manager.path(step), 100);
  }
  CHECK_THROWS_AS(run.manager.restore(run.params, run.state), DamagedFileError);
}

TEST_CASE("what the ranks' manager refuses, it refuses on all") {
  ManagedRun run(true);
  run.train_and_save({5});
  const mpi::CheckpointManager other(run.folder, world().comm);
  check_all_refuse([&] { other.save(5, run.params, run.state); }, {"another run"});
  check_all_refuse([&] { run.manager.save(-1, run.params, run.state); }, {"step"});
  check_all_refuse(
      [&] {
        run.manager.save(6, run.params, run.state, {.metadata = {{"optx.run", "1"}}});
      },
      {"reserved"});
  check_all_refuse(
      [&] {
        run.manager.save(6, run.params, run.state, {.metadata = {{"a", "\xff"}}});
      },
      {"UTF-8"});
  if (world().ranks > 1)
    check_all_refuse([&] { run.manager.save(6 + world().rank, run.params, run.state); }, {"ranks differ"});
  State unlike = parallel(sgd(0.1, {.momentum = 0.5}), true).init(run.params);
  check_all_refuse([&] { run.manager.restore(run.params, unlike); }, {"another optimizer"});
  CHECK(run.manager.steps() == Steps{5});
}
