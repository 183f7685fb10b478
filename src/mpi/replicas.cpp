#include "mpi/replicas.hpp"

#include <algorithm>
#include <array>

#include "io/safetensors/format.hpp"
#include "optx/mpi.hpp"
#include "support/fail.hpp"
#include "tensor/elements.hpp"

namespace optx::detail {
namespace {

/// How many values of a leaf are compared after a call. The next call takes the next ones.
constexpr std::size_t kWindow = 1024;

/// `digest(position in the scope)` is 0 for a leaf that is left out.
void require_same_digests(const Ranks& ranks, const Scope& scope,
                          FunctionRef<std::uint64_t(std::size_t)> digest, std::string_view advice) {
  const std::span<std::uint64_t> digests = scope.plan.arena.array<std::uint64_t>(scope.leaves.size());
  std::uint64_t all = 0;
  for (std::size_t i = 0; i < digests.size(); ++i) {
    digests[i] = digest(i);
    if (digests[i] != 0) all += mix(scope.leaves[i]->path, digests[i]);
  }
  if (ranks.have_same(Purpose::weights, all)) return;
  std::vector<std::string> lines;
  for (std::size_t i = 0; i < digests.size(); ++i) {
    if (digests[i] != 0)
      lines.push_back(
          fmt::format("{} with the digest {:016x}", scope.plan.path_of(*scope.leaves[i]), digests[i]));
  }
  ranks.require_same(lines, advice);
}

/// The parameter's own memory, whatever stands in for it.
const TensorView& stored_param(const Scope& scope, const Leaf& leaf) {
  return scope.plan.view_of(leaf.group->stored.value_or(leaf.group->params), leaf);
}

class Replicas final : public Peers {
 public:
  explicit Replicas(const Ranks& ranks) : ranks_(ranks) {}

  int rank() const override { return ranks_.own(); }
  void check_errors(const std::exception* refusal) const override { ranks_.check_errors(refusal); }

  void share_value(Scope& scope) const override {
    const ExtraArgs& given = *scope.extra_args;
    const bool has_value = given.contains("value");
    const WideFloat total =
        ranks_.all_gather(Purpose::value, {has_value ? given.number("value") : 0}, has_value)[0];
    if (!has_value) return;
    ExtraArgs& shared = keep_for_update(scope, given);
    shared.set({"value", static_cast<double>(total / ranks_.count())});
    scope.extra_args = &shared;
  }

  void require_alike(const Scope& scope, const Tree* updates, ErasedState state) const override {
    const std::size_t call = StateRef(state).find<mpi::DataParallelState>().calls++;
    const std::vector<NamedLeaf> results = updates != nullptr ? leaves(*updates) : std::vector<NamedLeaf>();
    const auto digest = [&](std::size_t i) -> std::uint64_t {
      const Leaf& leaf = *scope.leaves[i];
      if (!leaf.has_values()) return 0;
      const TreeView* update = updates != nullptr ? &results[leaf.ordinal].leaf : nullptr;
      const TensorView values = update == nullptr                        ? stored_param(scope, leaf)
                                : update->kind() == TreeKind::row_sparse ? update->row_sparse().values
                                                                         : update->tensor();
      const std::size_t windows = std::max<std::size_t>((values.size() + kWindow - 1) / kWindow, 1);
      return digest_of(values, call % windows * kWindow, kWindow);
    };
    require_same_digests(
        ranks_, scope, digest,
        "; a stage that reads a rank's own data belongs inside data_parallel, and weights that "
        "you change need mpi::broadcast");
  }

 private:
  Ranks ranks_;
};

}  // namespace

std::uint64_t digest_of(const TensorView& tensor, std::size_t first, std::size_t count) {
  std::array<double, kWindow> buffer{};
  const std::size_t end = first + std::min(count, tensor.size() - first);
  std::uint64_t digest = 0;
  for (; first < end; first += kWindow) {
    const std::size_t piece = std::min(kWindow, end - first);
    gather(tensor, first, piece, buffer.data());
    digest = mix(digest, checksum(buffer.data(), piece * size_of(element_dtype(tensor.dtype()))));
  }
  return digest | 1U;
}

void require_same_start(const Ranks& ranks, const Scope& scope) {
  ranks.all_gather(Purpose::weights, {}, scope.fingerprint);
  const std::span<std::int64_t> is_trained = scope.plan.arena.array<std::int64_t>(scope.leaves.size());
  std::ranges::transform(scope.leaves, is_trained.begin(), std::not_fn(&Leaf::is_absent));
  ranks.take_largest(is_trained);
  const auto digest = [&](std::size_t i) {
    return is_trained[i] != 0 ? digest_of(stored_param(scope, *scope.leaves[i])) : 0;
  };
  require_same_digests(ranks, scope, digest, "; call mpi::broadcast on the parameters before the first step");
}

std::shared_ptr<const Peers> peers_of(const Ranks& ranks) { return std::make_shared<const Replicas>(ranks); }

}  // namespace optx::detail
