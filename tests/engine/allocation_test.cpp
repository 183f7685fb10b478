// Counts allocations by replacing operator new, which every allocation of optx's goes through at least once.
#include <atomic>
#include <cstdlib>
#include <set>

#include "optx/optimizers/adam.hpp"
#include "optx/partition.hpp"
#include "optx/runtime.hpp"
#include "optx/transforms/clipping.hpp"
#include "optx/wrappers/conditional.hpp"
#include "support/catch.hpp"
#include "support/transformations.hpp"
#include "support/values.hpp"

namespace {
std::atomic<std::size_t> allocations{0};
}

void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept {
  ++allocations;
  return std::malloc(bytes + 1);
}
void* operator new(std::size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

namespace optx::test {

TEST_CASE("after the first, a step on one thread allocates nothing") {
  const ThreadCount one(1);
  Tree params{{"table", uniform({500, 64}, 1)}};
  for (unsigned i = 0; i < 2000; ++i)
    params["a rather long name for a layer"].push_back(uniform({i % 50, 3}, i));
  Tree grads = params;
  grads["table"] = rows_of({3, 1, 3}, uniform({3, 64}, 2), 500);
  const auto groups = multi_transform({{0, lamb(0.1)}, {1, adamw(0.1, {.mask = select({.min_rank = 2})})}},
                                      [](const LeafInfo& leaf) { return leaf.shape.count() % 2; });
  const auto tx = apply_if_finite(chain(clip_by_global_norm(1), groups, clip_by_global_norm(1)), 3);
  auto state = tx.init(params);
  release_scratch();
  const std::size_t before = allocations;
  tx.step(params, grads, state);
  const std::size_t after_first = allocations;
  for (int i = 0; i < 3; ++i) tx.step(params, grads, state);
  const std::size_t after_more = allocations;
  CHECK(after_first > before);
  CHECK(after_more == after_first);
}

TEST_CASE("nor does a step of any transformation that is given no callback") {
  const ThreadCount one(1);
  const std::set<std::string> allocating{"inject_hyperparams", "lbfgs", "scale_by_backtracking_linesearch",
                                         "scale_by_zoom_linesearch", "snapshot", "stateless",
                                         // On the steps that decompose.
                                         "scale_by_shampoo", "shampoo", "soap",
                                         // For a Hessian, a fresh state, or a copy of the updates.
                                         "scale_by_sophia", "sophia", "sam", "sam/opaque", "monitor",
                                         // For the tree of projected gradients.
                                         "galore", "scale_by_galore"};
  const Tree grads = sample_tree(2);
  const ExtraArgs extra_args{{"value", 1}};
  for (const Subject& subject : all_transformations()) {
    if (allocating.contains(subject.name)) continue;
    const GradientTransformation tx = subject.build();
    Tree params = sample_tree(1);
    State state = tx.init(params);
    // Some do more on later steps: L-BFGS until its memory is full.
    for (int i = 0; i < 12; ++i) tx.step(params, grads, state, extra_args);
    const std::size_t before = allocations;
    for (int i = 0; i < 4; ++i) tx.step(params, grads, state, extra_args);
    const std::size_t made = allocations - before;
    CAPTURE(subject.name);
    CHECK(made == 0);
  }
}

}  // namespace optx::test
