#include "support/values.hpp"

#include <cmath>
#include <random>

#include "optx/runtime.hpp"
#include "state/state_fields.hpp"
#include "support/catch.hpp"

namespace optx::test {

Tensor array(const Shape& shape, const Values& values, DType dtype) { return {Tensor(shape, values), dtype}; }
Tensor vec(const Values& values, DType dtype) { return array({values.size()}, values, dtype); }

Tensor uniform(const Shape& shape, unsigned seed, DType dtype) {
  std::mt19937 random(seed);
  Values values(shape.count());
  for (double& value : values) value = static_cast<double>(random() >> 8) * 0x1p-23 - 1;
  return array(shape, values, dtype);
}

Tree rows_of(const std::vector<std::int64_t>& indices, Tensor values, std::size_t num_rows) {
  return RowSparse{indices, std::move(values), num_rows};
}

Values flat(const TreeView& tree) {
  Values all;
  for (const auto& [path, leaf] : leaves(tree)) {
    if (leaf.kind() == TreeKind::absent) continue;
    const Values own =
        (leaf.kind() == TreeKind::tensor ? leaf : TreeView(to_dense(leaf))).tensor().to_vector();
    all.insert(all.end(), own.begin(), own.end());
  }
  return all;
}

void check_values(const TreeView& tree, const Values& expected, double tolerance) {
  const Values values = flat(tree);
  REQUIRE(values.size() == expected.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i] == expected[i] ||
        std::abs(values[i] - expected[i]) <= tolerance * (1 + std::abs(expected[i])))
      continue;
    FAIL("value " << i << " is " << values[i] << ", expected " << expected[i]);
  }
}

double max_or_nan(double a, double b) { return a > b || std::isnan(a) ? a : b; }

namespace {

void append_bytes(std::string& bytes, const TreeView& tree) {
  for (const auto& [path, leaf] : leaves(tree)) {
    if (leaf.kind() == TreeKind::absent) continue;
    const Tensor values(leaf.kind() == TreeKind::tensor ? leaf.tensor() : leaf.row_sparse().values);
    bytes.append(static_cast<const char*>(values.data()), values.bytes());
  }
}

}  // namespace

bool identical_bits(const TreeView& a, const TreeView& b) {
  std::string left, right;
  append_bytes(left, a);
  append_bytes(right, b);
  return a == b && left == right;
}

bool identical_bits(const StateView& a, const StateView& b) {
  const auto bytes_of = [](const StateView& state) {
    std::string bytes;
    detail::for_each_array(erased_state(state), [&](const detail::StateArray& array) {
      append_bytes(bytes, detail::tree_of(array.field));
    });
    return bytes;
  };
  return a == b && bytes_of(a) == bytes_of(b);
}

Tree train(const GradientTransformation& tx, Tree params, const std::vector<Tree>& grads,
           const ExtraArgs& extra_args) {
  Tree pure = params;
  State state = tx.init(params);
  State pure_state = state;
  for (const Tree& each : grads) {
    tx.step(params, each, state, extra_args);
    auto [updates, next] = tx.update(each, pure_state, pure, extra_args);
    pure = apply_updates(pure, updates);
    pure_state = std::move(next);
  }
  CHECK(identical_bits(params, pure));
  CHECK(identical_bits(state, pure_state));
  return params;
}

Values scalar_updates(const GradientTransformation& tx, double param, const Values& grads) {
  const Tree params = static_cast<float>(param);
  State state = tx.init(params);
  Values all;
  for (const double gradient : grads) {
    auto [updates, next] = tx.update(Tree(static_cast<float>(gradient)), std::move(state), params);
    state = std::move(next);
    all.push_back(updates.tensor().item());
  }
  return all;
}

ThreadCount::ThreadCount(int threads) : saved_(num_threads()) { set_num_threads(threads); }
ThreadCount::~ThreadCount() { set_num_threads(saved_); }

}  // namespace optx::test
