// The checkpoints of format 2 open, and their runs go on as they did. See README.md.
#include "format-2/runs.hpp"
#include "stored.hpp"
#include "support/folder.hpp"

namespace optx::test::release {
namespace {

TEST_CASE("every checkpoint of format 2 opens and continues as it did") {
  const Folder folder;
  const Tree later = later_weights();
  int count = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(kFormat2 / "checkpoints")) {
    const std::string name = entry.path().stem().string();
    CAPTURE(name);
    ++count;
    if (!can_build(name)) continue;
    const GradientTransformation tx = transformation_in(load_metadata(entry.path()));
    Tree params = zeros_like(first_params());
    State state = tx.init(params);
    restore_checkpoint(entry.path(), params, state);

    save_checkpoint(folder.path() / "again", params, state);
    State again = tx.init(params);
    restore_checkpoint(folder.path() / "again", params, again);
    CHECK(again == state);

    train_from(kStepsBefore, kStepsAfter, name, tx, params, state);
    check_close(params, later["checkpoints"][name]);
    if (later["averages"].contains(name))
      check_close(state.find<ParamsEmaState>().ema, later["averages"][name]);
  }
  CHECK(count == 246);
}

}  // namespace
}  // namespace optx::test::release
