#include <cmath>

#include "config/reference.hpp"
#include "optx/monitor.hpp"
#include "support/catch.hpp"
#include "support/values.hpp"

namespace optx::test {
namespace {

TEST_CASE("tree arithmetic and monitor give optax's results", "[recorded]") {
  const detail::ConfigNode file = read_reference("functions.json");
  const DType dtype = GENERATE(DType::f64, DType::f32);
  const auto recorded = [&](const char* name) { return tree_of(*file.find("trees")->find(name), dtype); };
  const Tree a = recorded("stacked"), b = recorded("other");
  CHECK(mul(a, b) == recorded("mul"));
  CHECK(allclose(div(a, b), recorded("div"), 1e-15, 0));
  CHECK(sum(a) == recorded("sum").tensor().item());
  CHECK(max(a) == recorded("max").tensor().item());
  CHECK(min(a) == recorded("min").tensor().item());
  CHECK(static_cast<double>(size(a)) == recorded("size").tensor().item());

  const auto tx =
      monitor({{"norm", measure_with_ema([](const TreeView& updates) { return norm(updates); }, 0.75)},
               {"trace", trace(0.5)}});
  const auto [updates, state] = tx.update(b, tx.update(a, tx.init(b)).second);
  CHECK(updates == b);
  CHECK(allclose(state.measurements, recorded("second_measurements"), 1e-6, 0));
}

TEST_CASE("tree arithmetic on absent, sparse, half-typed and integer leaves") {
  const Tree a{{"gone", absent},
               {"half", vec({3}, DType::bf16)},
               {"rows", rows_of({1, 1}, vec({1, 1}), 3)},
               {"steps", 7}};
  const Tree b{{"gone", 1.0}, {"half", vec({2})}, {"rows", vec({5, 5, 5})}, {"steps", 2}};
  CHECK(mul(a, b) ==
        Tree{{"gone", absent}, {"half", vec({6}, DType::bf16)}, {"rows", vec({0, 10, 0})}, {"steps", 7}});
  CHECK((sum(a) == 5 && max(a) == 3 && min(a) == 0 && size(a) == 5));
  CHECK((where(true, a, b) == a && where(false, a, b) == b));
  CHECK((max(Tree()) == -INFINITY && min(Tree()) == INFINITY));
  CHECK(std::isnan(max(vec({1, NAN, 2}))));
  CHECK_REFUSED(div(b, a), "div", "'gone'");
  CHECK_REFUSED(mul(vec({1}), vec({1, 2})), "mul", "[1]", "[2]");
  CHECK_REFUSED(where(true, vec({1}), vec({1, 2})), "where", "[1]", "[2]");
  CHECK_REFUSED(monitor({{"x", trace(0.5)}, {"x", trace(0.5)}}), "monitor", "'x' twice");
}

TEST_CASE("random_like follows its key and each leaf's path") {
  const Tensor zeros = Tensor::zeros(DType::f32, {100000});
  const Tree like{{"a", zeros},
                  {"b", zeros},
                  {"half", vec({1}, DType::f16)},
                  {"rows", rows_of({1}, vec({1}), 3)},
                  {"steps", 7}};
  const Tree drawn = random_like(1, like);
  CHECK(drawn == random_like(1, like));
  CHECK((drawn != random_like(2, like) && drawn["a"] != drawn["b"]));
  CHECK(norm(drawn["a"]) / std::sqrt(100000) == Approx(1).epsilon(0.01));
  CHECK((drawn["half"].tensor().dtype() == DType::f16 && drawn["steps"].kind() == TreeKind::absent));
  CHECK(flat(drawn["rows"])[0] != 0);
  const Tree uniform = random_like({Noise::Distribution::uniform}, zeros);
  CHECK((min(uniform) > 0 && max(uniform) < 1));
  CHECK(sum(uniform) == Approx(50000).epsilon(0.01));
}

}  // namespace
}  // namespace optx::test
