#include <fstream>

#include "optx/optx.hpp"
#include "support/catch.hpp"
#include "support/folder.hpp"
#include "support/values.hpp"

namespace optx::test {
namespace {

TEST_CASE("load_shapes gives the shapes that a restore needs") {
  const Folder folder;
  const std::filesystem::path file = folder.path() / "run";
  Tree params{{"dense", {{"bias", vec({1, 2})}}}, {"gain", 1.0F}};
  const Shapes shapes{{"dense/bias", {2}}, {"gain", {}}};
  save_tree(file, params);
  CHECK(load_shapes(file) == shapes);
  save_checkpoint(file, params, adam(0.1).init(params), {.extra = {{"seed", 1}}});
  CHECK(load_shapes(file) == shapes);

  params["gain"] = vec({1});
  State state = adam(0.1).init(params);
  CHECK_REFUSED(restore_checkpoint(file, params, state), "'params/gain'", "load_shapes");
  save_checkpoint(file, vec({1}), EmptyState());
  CHECK(load_shapes(file) == Shapes{{"", {1}}});
  CHECK_REFUSED(load_shapes(folder.path() / "none"), "load_shapes", "none");
}

TEST_CASE("a manager gives the shapes of the checkpoint that it will restore") {
  const Folder folder;
  const CheckpointManager manager(folder.path());
  EmptyState state;
  CHECK(!manager.load_shapes());
  manager.save(1, vec({1}), state);
  manager.save(2, vec({1, 2}), state);
  CHECK(manager.load_shapes() == Shapes{{"", {2}}});
  Tree params = vec({0});
  CHECK_REFUSED(manager.restore(params, state), "load_shapes");

  std::fstream(manager.path(2), std::ios::in | std::ios::out | std::ios::binary)
      .seekp(-1, std::ios::end)
      .put('x');
  CHECK(load_shapes(manager.path(2)) == Shapes{{"", {2}}});
  CHECK(manager.load_shapes() == Shapes{{"", {1}}});
  CHECK(manager.restore(params, state).value().damaged.size() == 1);
  check_values(params, {1});
}

}  // namespace
}  // namespace optx::test
