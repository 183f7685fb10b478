#include <cmath>
#include <limits>
#include <sstream>

#include "optx/per_leaf.hpp"
#include "support/catch.hpp"
#include "support/values.hpp"

namespace optx::test {
namespace {

using Names = std::vector<std::string>;

template <class T>
std::string printed(const T& object) {
  std::ostringstream stream;
  stream << object;
  return stream.str();
}

TEST_CASE("keys are sorted, and paths join them") {
  Tree one;
  one["b"]["y"] = 1.0F;
  one["a"] = Tree::list({2.0, absent});
  const Tree other{{"a", Tree::list({2.0, absent})}, {"b", {{"y", 1.0F}}}};
  CHECK(one == other);
  CHECK(paths(one) == Names{"a/0", "a/1", "b/y"});
  CHECK(printed(one) == "{a: [f64[] {2}, absent], b: {y: f32[] {1}}}");
}

TEST_CASE("trees differ by kind, dtype, shape and value") {
  CHECK(Tree() != Tree::list());
  CHECK(Tree(1.0F) != Tree(1.0));
  CHECK(Tree(vec({1})) != Tree(1.0F));
  CHECK(Tree(vec({1, 2})) != Tree(vec({1, 3})));
  CHECK(Tree(std::int64_t{1} << 60) != Tree((std::int64_t{1} << 60) + 1));
  CHECK(Tree(NAN) == Tree(NAN));
  CHECK(allclose(Tree(1.0F), Tree(1.0 + 1e-7)));
  CHECK_FALSE(allclose(Tree(1.0F), Tree(INFINITY)));
}

TEST_CASE("a tree is a value") {
  Tree tree{{"a", {{"b", vec({1, 2})}}}};
  Tree copy = tree;
  copy["a"]["b"].tensor().values<float>()[0] = 5;
  check_values(tree, {1, 2});
  tree = tree["a"];
  CHECK(paths(tree) == Names{"b"});
}

TEST_CASE("misuse of a tree is an error") {
  const Tree tree{{"a", Tree::list({1.0F})}};
  CHECK_REFUSED(tree["b"], "'b'");
  CHECK_REFUSED(tree["a"][1], "below 1");
  CHECK_REFUSED(tree.tensor(), "tensor", "dict");
  CHECK_REFUSED(tree["a"][0].tensor().values<double>(), "f64", "f32");
  CHECK_REFUSED((Tree{{"a", 1.0}, {"a", 2.0}}), "'a'", "repeated");
  CHECK_REFUSED(Tensor(Shape{2, 2}, Values{1}), "4 values", "got 1");
  CHECK_REFUSED((Shape{1, 1, 1, 1, 1, 1, 1, 1, 1}), "at most 8");
  CHECK_REFUSED((Shape{1ULL << 40, 0, 1ULL << 40}), "2^56");
  CHECK_REFUSED(TensorView(nullptr, DType::f32, {2}), "null");
}

TEST_CASE("half types convert exactly and round to even") {
  for (unsigned bits = 0; bits < 0x10000; ++bits) {
    float16 half;
    half.bits = static_cast<std::uint16_t>(bits);
    const unsigned exponent = bits >> 10 & 31;
    const unsigned fraction = bits & 1023;
    const double magnitude = exponent == 0 ? std::ldexp(fraction, -24)
                                           : std::ldexp(1024 + fraction, static_cast<int>(exponent) - 25);
    const bool right = exponent == 31 ? std::isnan(static_cast<float>(half)) == (fraction != 0)
                                      : half == (bits >> 15 != 0 ? -magnitude : magnitude) &&
                                            float16(static_cast<float>(half)).bits == bits;
    if (!right) FAIL("f16 bits " << bits);
  }
  CHECK(float16(2049.0F) == 2048.0F);
  CHECK(float16(2051.0F) == 2052.0F);
  CHECK(float16(65519.0F) == 65504.0F);
  CHECK(float16(65520.0F) == INFINITY);
  CHECK(float16(0x3p-25F) == 0x1p-23F);
  CHECK(bfloat16(257.0F) == 256.0F);
  CHECK(bfloat16(259.0F) == 260.0F);
  CHECK(std::isnan(static_cast<float>(bfloat16(NAN))));
  check_values(Tree(vec({NAN, 1e30, -1e30, 2.9}, DType::i8)), {0, 127, -128, 2});
}

TEST_CASE("tree arithmetic keeps dtypes and passes other leaves through") {
  const Tree a{
      {"half", vec({1, 2}, DType::bf16)}, {"ids", vec({7}, DType::i32)}, {"wide", vec({2}, DType::f64)}};
  CHECK(scale(a, 2) == Tree{{"half", vec({2, 4}, DType::bf16)},
                            {"ids", vec({7}, DType::i32)},
                            {"wide", vec({4}, DType::f64)}});
  CHECK(add(a, a, 2) == scale(a, 3));
  CHECK(dot(a, a) == 9);
  CHECK(norm(a) == 3);
  check_values(zeros_like(a), {0, 0, 0, 0});
  CHECK(state_like(a, 1) == Tree{{"half", vec({1, 1})}, {"ids", absent}, {"wide", vec({1}, DType::f64)}});
  CHECK(cast(a, DType::f32) ==
        Tree{{"half", vec({1, 2})}, {"ids", vec({7}, DType::i32)}, {"wide", vec({2})}});
  check_values(
      map(a, [](const std::string& path, const TensorView& leaf) { return path.size() + leaf.size(); }),
      {6, 4, 5});
  check_values(to_dense(rows_of({2, 0, 2}, vec({1, 2, 3}), 4)), {2, 0, 4, 0});
  CHECK_REFUSED(add(a, Tree{{"half", vec({1})}, {"wide", vec({1})}}), "add", "'half'", "[2]", "[1]");
}

TEST_CASE("integers convert exactly, or to the nearest that their new type has") {
  using Signed = std::vector<std::int64_t>;
  using Unsigned = std::vector<std::uint64_t>;
  constexpr std::int64_t kOdd = (std::int64_t{1} << 62) + 1;
  CHECK(Tree(Tensor(Tree(Signed{kOdd, -3}).tensor(), DType::u64)) == Tree(Unsigned{kOdd, 0}));
  CHECK(Tree(Tensor(Tree(Unsigned{kOdd, UINT64_MAX}).tensor(), DType::i64)) == Tree(Signed{kOdd, INT64_MAX}));
  check_values(Tree(Tensor(Tree(Signed{kOdd, -kOdd, -3}).tensor(), DType::i8)), {127, -128, -3});
}

TEST_CASE("norms neither overflow nor underflow") {
  for (const double unit : {1e-30, 1e19, 5e37})
    CHECK(norm(Tree(vec({3 * unit, 4 * unit}))) / unit == Approx(5));
  for (const double unit : {1e-300, 1e300})
    CHECK(norm(Tree(vec({3 * unit, 4 * unit}, DType::f64))) / unit == Approx(5));
  CHECK(norm(Tree(Tensor::full(DType::f16, {10000}, 60000))) == Approx(6e6));
}

TEST_CASE("a mask is a value, a prefix tree, a function or patterns") {
  const Tree params{{"dense", {{"bias", vec({1})}, {"kernel", array({1, 1}, {2})}}},
                    {"list", Tree::list({3.0F, 4.0F})}};
  const auto selected = [&](const Mask& mask) { return flat(filter(params, mask)); };
  CHECK(selected(false).empty());
  CHECK(selected({{"dense", true}, {"list", Mask::list({false, true})}}) == Values{1, 2, 4});
  CHECK(selected([](const LeafInfo& leaf) { return leaf.shape.rank() == 0; }) == Values{3, 4});
  CHECK(selected([](const TreeView& tree) {
          return Mask{{"dense", tree.size() == 2}, {"list", false}};
        }) == Values{1, 2});
  CHECK(selected(Mask::patterns({{"bias$", false}, {"", true}})) == Values{2, 3, 4});
  CHECK(selected(select({.include = {"^dense/", "1"}, .exclude = {"bias", "nothing"}})) == Values{2, 4});
  CHECK(selected(select({.min_rank = 2})) == Values{2});

  CHECK_REFUSED(selected({{"dense", true}}), "no value", "'list/0'");
  CHECK_REFUSED(selected({{"dense", true}, {"list", true}, {"typo", true}}), "'typo'");
  CHECK_REFUSED(selected({{"dense", Mask::list({true})}, {"list", true}}), "list", "'dense'");
  CHECK_REFUSED(select({.include = {"("}}), "select", "include", "'('");
  CHECK_REFUSED(select({.exclude = {"(a{99}){300}"}}), "repetitions");
  CHECK(selected(select({.include = {"^[a-z]{1,99}/[0-9]{1,99}$"}})) == Values{3, 4});
  CHECK_REFUSED(select({.exclude = {std::string(2000, 'a')}}), "at most 1024");
}

TEST_CASE("a pattern that backtracks without end does not hang") {
  const Tree params{{std::string(200, 'a'), 1.0F}};
  const Mask mask = select({.exclude = {"(a*)*b"}});
#ifdef __GLIBCXX__
  CHECK(flat(filter(params, mask)) == Values{1});
#else
  CHECK_REFUSED(filter(params, mask), "reasonable time", "(a*)*b");
#endif
}

struct Moments {
  std::int64_t count = 0;
  Tree mu{};
  OPTX_STATE(Moments, count, mu)
};

TEST_CASE("a State holds, finds, compares and prints any state") {
  State state = std::tuple(EmptyState{}, State(Moments{2, vec({1})}),
                           std::map<std::string, State>{{"head", Moments{3}}});
  CHECK(state[1].as<Moments>().count == 2);
  CHECK(state[2]["head"].as<Moments>().count == 3);
  CHECK(state.find_all<Moments>().size() == 2);
  CHECK(state_bytes(state) == 20);
  CHECK(printed(State(state[1].as<Moments>())) == "Moments(count: 2, mu: f32[1] {1})");

  const State copy = state;
  CHECK(copy == state);
  state.find<Moments>().count = 9;
  CHECK(copy != state);
  CHECK_REFUSED(copy.as<Moments>(), "Moments", "chain");
  CHECK_REFUSED(copy[3], "'3'");
  CHECK_REFUSED(copy[2]["body"], "'body'", "'head'");
  CHECK_REFUSED(State().find<Moments>(), "no Moments");
}

}  // namespace
}  // namespace optx::test
