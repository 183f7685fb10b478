#include <cmath>

#include "support/run.hpp"

namespace optx::test {
namespace {

using Norms = std::map<std::string, double>;

TEST_CASE("norms_by_layer joins the leaves of a layer, of any kind") {
  const Tree tree{{"h.0.bias", vec({3}, DType::bf16)},
                  {"h.0.weight", rows_of({1, 1}, vec({1, 3}), 9)},
                  {"h", {{"1", {{"weight", vec({12}, DType::f64)}}}}},
                  {"frozen.weight", absent},
                  {"gain", 2.0F},
                  {"ids", 7}};
  CHECK(norms_by_layer(tree) == Norms{{"gain", 2}, {"h.0", 5}, {"h/1", 12}});
  CHECK(norms_by_layer(tree, {.depth = 1}) == Norms{{"gain", 2}, {"h", 13}});
  CHECK(norms_by_layer(tree, {.depth = 9}).at("h.0.weight") == 4);
  CHECK(norms_by_layer(tree, {.depth = 0}).at("") == Approx(std::sqrt(173)));
  CHECK_REFUSED(norms_by_layer(tree, {.depth = -1}), "norms_by_layer", "depth");
}

TEST_CASE("track_norms at the end of a chain sees what is added to the parameters") {
  const GradientTransformation inner =
      GENERATE(adamw(0.1), GradientTransformation(lookahead(adam(0.1), 2, 0.5)));
  const Tree start{{"a", uniform({9}, 0, DType::f64)}, {"b", uniform({2, 2}, 1, DType::f64)}};
  SteadyRun run(chain(inner, track_norms()), start), plain(inner, start);
  const Tree& norms = run.state.find<TrackNormsState>().norms;
  for (int step = 0; step < 2; ++step) {
    const Tree before = run.params;
    const Tree move = add(run.step().params, before, -1);
    check_values(norms, {norm(move["a"]), norm(move["b"])});
  }
  CHECK(run.params == plain.step(2).params);
  run.step_without("b");
  CHECK(norms["b"].tensor().item() == 0);
}

TEST_CASE("track_norms keeps no tree of updates") {
  const Tree params = Tree::list(std::vector<Tree>(64, uniform({4096}, 0)));
  const auto tx = chain(track_norms(), adamw(0.1), track_norms());
  const ThreadCount threads(1);
  CHECK(explain(tx, params, params, tx.init(params)).scratch_bytes <= sizeof(float) * 4096 * 2);
}

}  // namespace
}  // namespace optx::test
