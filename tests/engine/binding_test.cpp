// The engine remembers where a tree's leaves are. Whatever happens to the tree between steps must be noticed.
#include <functional>
#include <thread>

#include "optx/checkpoint.hpp"
#include "optx/optimizers/adam.hpp"
#include "optx/optimizers/sgd.hpp"
#include "optx/partition.hpp"
#include "optx/transforms/adam.hpp"
#include "optx/transforms/momentum.hpp"
#include "support/catch.hpp"
#include "support/folder.hpp"
#include "support/values.hpp"
#include "tree/sparse_tree.hpp"

namespace optx::test {
namespace {

Tree nested() {
  return {
      {"a", vec({1, 2})}, {"b", {{"c", vec({3})}, {"d", Tree()}}}, {"e", Tree::list({vec({4}), vec({5})})}};
}

TEST_CASE("a tree that is rearranged in place is read afresh") {
  const std::function<void(Tree&)> changes[] = {
      [](Tree& tree) {
        tree["a"] = vec({7, 8, 9}, DType::f64);
      },
      [](Tree& tree) {
        tree["a"] = Tree{{"x", vec({7})}};
      },
      [](Tree& tree) { tree["a"] = absent; },
      [](Tree& tree) { tree["b"] = vec({7}); },
      [](Tree& tree) { tree["b"] = Tree(tree["b"]); },
      [](Tree& tree) { tree["b"].erase("c"); },
      [](Tree& tree) { tree["b"]["x"] = vec({7}); },
      [](Tree& tree) { tree["b"]["d"] = vec({7}); },
      [](Tree& tree) { tree["b"]["d"].push_back(vec({7})); },
      [](Tree& tree) { tree["e"].push_back(vec({7})); },
      [](Tree& tree) { std::swap(tree["b"], tree["e"]); },
      [](Tree& tree) { const Tree taken = std::move(tree["e"]); },
      [](Tree& tree) { tree = Tree(tree["b"]); },
  };
  const auto tx = sgd(1);
  for (const auto& change : changes) {
    for (const bool borrowed : {false, true}) {
      CAPTURE(&change - changes, borrowed);
      Tree params = nested();
      Tree grads = nested();
      const TreeRef params_views[] = {TreeRef(params), TreeRef{{"all", params}}};
      const TreeView grads_views[] = {TreeView(grads), TreeView{{"all", grads}}};
      const TreeRef& params_view = params_views[borrowed ? 1 : 0];
      const TreeView& grads_view = grads_views[borrowed ? 1 : 0];
      State state = tx.init(params_view);
      tx.step(params_view, grads_view, state);
      params.erase("none");
      TreeRef(params).copy_from(grads);
      change(params);
      change(grads);
      tx.step(params_view, grads_view, state);
      CHECK(params == zeros_like(grads));
    }
  }
}

TEST_CASE("a state's tree that changes between steps is checked again") {
  const auto tx = trace(0.5);
  Tree params = nested();
  TraceState state = tx.init(params);
  tx.step(params, nested(), state);
  state.trace["b"]["c"] = vec({10});
  tx.step(params, nested(), state);
  check_values(state.trace["b"]["c"], {8});
  state.trace["b"]["c"] = vec({1, 1});
  CHECK_REFUSED(tx.step(params, nested(), state), "'b/c'", "[2]");
  state.trace["b"].erase("c");
  CHECK_REFUSED(tx.step(params, nested(), state), "'b/c'", "'e/0'");
}

TEST_CASE("a rule uses the tree that its state has when it is appended") {
  const Transformation<TraceState> tx([](const TreeView& params) { return TraceState{state_like(params)}; },
                                      [](Updates& updates, TraceState& state) {
                                        state.trace = state_like(state.trace, 5);
                                        updates.map([](auto update, auto& sum) { return sum += update; },
                                                    state.trace);
                                      });
  check_values(tx.update(Tree(vec({1})), tx.init(Tree(vec({0})))).first, {6});
}

/// Ten groups over forty leaves, in dicts and lists.
struct ManyGroups {
  ManyGroups() {
    std::vector<Group> groups;
    groups.reserve(10);
    for (int i = 0; i < 10; ++i) groups.push_back({i, adam(0.1)});
    for (unsigned i = 0; i < 40; ++i) params["layer" + std::to_string(i / 4)].push_back(uniform({3}, i));
    tx = multi_transform(groups, [](const LeafInfo& leaf) { return leaf.path[5] - '0'; });
    state = tx.init(params);
  }

  void step() { tx.step(params, Tree(params), state); }
  Tree& mu() { return state["3"].find<ScaleByAdamState>().mu; }
  bool is_spelled_out() {
    const detail::SparseTree* few = detail::SparseTree::of(detail::Node(mu()));
    return few == nullptr || few->whole.size() > 0;
  }

  Tree params;
  GradientTransformation tx;
  State state;
};

TEST_CASE("a group's state keeps no absent leaves through steps, copies, a save and a restore") {
  ManyGroups run;
  run.step();
  const Folder folder;
  save_checkpoint(folder.path() / "run.safetensors", run.params, run.state);
  ManyGroups resumed;
  restore_checkpoint(folder.path() / "run.safetensors", resumed.params, resumed.state);
  ManyGroups copy = run;
  for (ManyGroups* each : {&run, &resumed, &copy}) {
    each->step();
    CHECK(state_bytes(each->state) == 40 * 3 * 8 + 10 * 3 * 8);
    CHECK(!each->is_spelled_out());
  }
  CHECK(identical_bits(run.state, resumed.state));
  CHECK(identical_bits(run.state, copy.state));
}

TEST_CASE("whoever looks at a group's state sees a whole tree, which stays the one that is stepped") {
  ManyGroups run;
  Tree plain = run.params;
  State plain_state = adam(0.1).init(plain);
  const auto step_both = [&] {
    run.step();
    adam(0.1).step(plain, Tree(plain), plain_state);
  };
  step_both();
  const Tree& seen = run.mu();
  CHECK((seen.kind() == TreeKind::dict && seen.size() == 10));
  std::thread other([&] { paths(seen); });
  CHECK(paths(seen) == paths(plain));
  other.join();
  CHECK(seen["layer0"][std::size_t{1}].kind() == TreeKind::absent);
  const Tensor& leaf = seen["layer3"][std::size_t{1}].tensor();
  Tree& plain_leaf = plain_state.find<ScaleByAdamState>().mu["layer3"][std::size_t{1}];
  step_both();
  CHECK(Tree(leaf) == plain_leaf);

  run.mu()["layer3"][std::size_t{1}] = plain_leaf = vec({5, 5, 5});
  step_both();
  CHECK(identical_bits(run.params, plain));
}

}  // namespace
}  // namespace optx::test
