// Fails allocations by replacing operator new, which every allocation of optx's goes through at least once.
#include <atomic>
#include <cstdlib>

#include "io/files.hpp"
#include "optx/optx.hpp"
#include "support/values.hpp"

namespace {
constexpr std::int64_t kNever = INT64_MAX;
std::atomic<std::int64_t> allocations_left{kNever};
std::atomic<bool> stays_out_of_memory{false};
}  // namespace

void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept {
  const std::int64_t left = allocations_left--;
  return left == 0 || (left < 0 && stays_out_of_memory) ? nullptr : std::malloc(bytes + 1);
}
void* operator new(std::size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

namespace optx::test {
namespace {

struct TrainedRun {
  TrainedRun(const GradientTransformation& tx, Tree first, int steps)
      : params(std::move(first)), state(tx.init(params)) {
    Tree grads = params;
    for (int step = 0; step < steps; ++step) {
      tx.step(params, grads, state);
      grads["bias"] = absent;
    }
  }

  bool operator==(const TrainedRun& other) const { return params == other.params && state == other.state; }

  Tree params;
  State state;
};

Tree model_from(unsigned seed) {
  return {{"bias", uniform({3}, seed)}, {"dense", {{"kernel", uniform({64, 64}, seed + 1)}}}};
}

GradientTransformation with_every_kind_of_field(double rate) {
  const auto inner = [](const Hyperparams& h) { return adam(h["learning_rate"]); };
  const auto measure = [](const TreeView& tree) { return Tree{{"norms", Tree::list({norm(tree)})}}; };
  return chain(inject_hyperparams(inner, {{"learning_rate", rate}}), snapshot("sizes", measure),
               params_ema(0.9));
}

TEST_CASE("a restore in which any allocation fails throws and changes nothing") {
  const std::pair<GradientTransformation, GradientTransformation> optimizers[] = {
      {with_every_kind_of_field(0.1), with_every_kind_of_field(0.2)},
      {quantized_state(adam(0.1)), adam(0.1)},
      {adam(0.1), quantized_state(adam(0.1))},
      {chain(adam(0.1)), chain(adam(0.1), params_ema(0.9))}};
  const auto& [saving, restoring] = optimizers[GENERATE(0, 1, 2, 3)];
  stays_out_of_memory = GENERATE(false, true);
  const Folder folder;
  const CheckpointManager manager(folder.path());
  const TrainedRun saved(saving, model_from(1), 3);
  manager.save(3, saved.params, saved.state, {.extra = {{"order", {{"seeds", Tree::list({1, 2})}}}}});
  const std::filesystem::path file = manager.path(3);
  const bool is_managed = GENERATE(false, true);
  const auto restore = [&](TrainedRun& run) {
    const RestoreCheckpointOptions options{.allow_missing = true};
    is_managed ? void(manager.restore(run.params, run.state, options))
               : void(restore_checkpoint(file, run.params, run.state, options));
  };

  const TrainedRun before(restoring, model_from(5), 2);
  TrainedRun after = before;
  restore(after);
  TrainedRun run = before;
  std::int64_t refusals = 0;
  for (std::int64_t n = 0;; ++n) {
    bool has_thrown = false;
    allocations_left = n;
    try {
      restore(run);
    } catch (const std::exception&) {
      has_thrown = true;
    }
    const bool has_failed = allocations_left.exchange(kNever) < 0;
    if (run != (has_thrown ? before : after)) FAIL("allocation " << n << " left a wrong run");
    if (!has_failed) break;
    has_thrown ? void(++refusals) : void(run = before);
  }
  CHECK(refusals > 100);
}

}  // namespace
}  // namespace optx::test
