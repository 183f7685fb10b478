// Counts allocations by replacing operator new, which every allocation of optx's goes through at least once.
#include <atomic>
#include <cstdlib>

#include "optx/optimizers/adam.hpp"
#include "optx/partition.hpp"
#include "optx/runtime.hpp"
#include "optx/transforms/clipping.hpp"
#include "optx/wrappers/conditional.hpp"
#include "support/catch.hpp"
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

}  // namespace optx::test
