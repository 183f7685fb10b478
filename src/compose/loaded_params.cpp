#include "compose/loaded_params.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <unordered_map>

#include "compose/users.hpp"
#include "tensor/devices.hpp"
#include "tensor/elements.hpp"
#include "tree/sparse_tree.hpp"

namespace optx::detail {
namespace {

using SampledValues = ParamSamples::Values;

/// A load moves a leaf by more than this many of the longest recent steps,
constexpr double kStepsInLoad = 8;
/// and some leaf by more than this share of its values' size.
constexpr double kShareInLoad = 0.05;

SampledValues sample(const TensorView& tensor) {
  // Multiples of the golden ratio, which fall on no one row or column.
  constexpr SampledValues kPlaces{0.6180339887, 0.2360679775, 0.8541019662, 0.4721359550};
  SampledValues values{};
  const std::size_t size = tensor.size();
  const bool is_plain = tensor.dtype() == DType::f32 && tensor.is_contiguous();
  for (std::size_t i = 0; size > 0 && i < values.size(); ++i) {
    const auto place = static_cast<std::size_t>(kPlaces[i] * static_cast<double>(size));
    is_plain ? void(values[i] = static_cast<const float*>(tensor.address())[place])
             : gather_doubles(tensor, place, 1, &values[i]);
  }
  return values;
}

/// The user's own memory, for which no master weight stands in.
const TensorView& own_param(const Plan& plan, std::size_t leaf) { return *plan.table[1][leaf].view; }

StateLedger* ledger_if_follower(ErasedState part) {
  StateLedger* ledger = part.type->ledger(part.object);
  return ledger != nullptr && ledger->provenance && ledger->provenance->facts.follow_load ? ledger : nullptr;
}

/// The first stage that follows loads keeps the samples for all. Null if there is none, and on a GPU, which
/// would have to be waited for.
ParamSamples* samples_in(const Definition& root, const Plan& plan, ErasedState state) {
  if (!(root.contents().follows_loads || plan.may_be_refused) || !plan.has_params || !plan.device.is_cpu())
    return nullptr;
  StateLedger* first = nullptr;
  for_each_part(state, [&](ErasedState part) {
    if (first == nullptr) first = ledger_if_follower(part);
    return first != nullptr;
  });
  return first != nullptr ? &first->samples : nullptr;
}

/// Changes when the state is written from outside, as a warm start or carry_state does along with the
/// parameters.
std::uint64_t digest_of(const Scope& scope, ErasedState state) {
  std::uint64_t digest = scope.fingerprint;
  for (const Leaf& leaf : scope.plan.leaves) digest = digest * 31 + leaf.count;
  const auto add_leaf = [&](const Path&, const Node& leaf) {
    if (leaf.owned_tensor() == nullptr || !leaf.owned_tensor()->device().is_cpu()) return;
    for (const double value : sample(*leaf.owned_tensor()))
      digest = mix(digest, std::bit_cast<std::uint64_t>(value));
  };
  for_each_part(state, [&](ErasedState part) {
    const bool follows = ledger_if_follower(part) != nullptr;
    part.type->visit(part.object, [&](std::string_view, const Field& field) {
      const auto* number = std::get_if<Scalar>(&field);
      if (number != nullptr && number->dtype == DType::i64)
        digest = mix(digest, *static_cast<const std::uint64_t*>(number->data));
      if (number != nullptr && number->dtype == DType::f64 && follows)
        digest = mix(digest, std::bit_cast<std::uint64_t>(*static_cast<const double*>(number->data)));
      const auto* mirrored = std::get_if<Mirrored>(&field);
      if (mirrored == nullptr || !follows) return;
      // The first leaf stands for the tree, unless the tree is a group's or lacks that leaf.
      Node first(*mirrored->tree);
      while (SparseTree::of(first) == nullptr && !first.is_leaf() && first.size() > 0)
        first = Node::Cursor(first).node();
      first.owned_tensor() != nullptr ? add_leaf({}, first)
                                      : for_each_present(Node(*mirrored->tree), add_leaf);
    });
    return false;
  });
  return digest | 1U;
}

/// How far a leaf is from where the last call found it and from where it left it. An update may not have been
/// applied.
double jump_of(const ParamSamples::Leaf& last, const SampledValues& now) {
  double longest = 0;
  std::size_t moved = 0;
  for (std::size_t i = 0; i < now.size(); ++i) {
    const double gap = std::min(std::abs(now[i] - last.after[i]), std::abs(now[i] - last.before[i]));
    if (!(gap > 0 && std::isfinite(gap))) continue;
    longest = std::max(longest, gap);
    ++moved;
  }
  return 2 * moved > now.size() ? longest : 0;  // Otherwise some rows or values were edited.
}

/// Boxes and balls shrink each value towards 0, perhaps for a step that no sample saw. A run may also start
/// outside its set, so that its first projection is long; the unit simplex and sphere then keep the values'
/// order.
bool may_be_projection(const SampledValues& from, const SampledValues& to, bool is_first) {
  bool shrinks = true;
  bool keeps_order = true;
  for (std::size_t i = 0; i < to.size(); ++i) {
    shrinks = shrinks && to[i] * from[i] >= 0 && std::abs(to[i]) <= std::abs(from[i]);
    for (std::size_t j = 0; j < to.size(); ++j)
      keeps_order = keeps_order && std::abs(to[i]) <= 1 && (from[i] > from[j] || to[i] <= to[j]);
  }
  const bool are_alike = std::ranges::min(to) == std::ranges::max(to);
  return is_first ? shrinks || keeps_order : shrinks && !are_alike;
}

void renew_copies(ErasedState state, const std::unordered_map<PathHash, TensorView>& loaded) {
  const auto set = [&](Tree& tree, double factor) {
    for_each_tensor(tree, [&](const Path& path, const TensorView& copy) {
      const auto param = loaded.find(path.hash);
      if (param == loaded.end() || param->second.shape() != copy.shape()) return;
      if (factor == 0) return fill_with_zeros(copy);
      writable(copy).copy_from(
          factor == 1 ? param->second : scale(Tensor(param->second, DType::f64), factor).tensor().view());
    });
  };
  for_each_part(state, [&](ErasedState part) {
    if (const StateLedger* ledger = ledger_if_follower(part))
      ledger->provenance->facts.follow_load(part.object, set);
    return false;
  });
}

}  // namespace

void follow_loads(const Definition& root, const Scope& scope, ErasedState state) {
  const Plan& plan = scope.plan;
  ParamSamples* const samples = samples_in(root, plan, state);
  if (samples == nullptr) return;
  const bool goes_on = std::exchange(samples->digest, 0) == digest_of(scope, state);
  if (!goes_on) *samples = {std::move(samples->leaves)};
  samples->leaves.resize(plan.leaves.size());

  const std::span<double> jumps = scope.plan.arena.array<double>(plan.leaves.size());
  const double limit = kStepsInLoad * samples->reach;
  bool is_load = false;
  for (std::size_t i = 0; i < jumps.size(); ++i) {
    ParamSamples::Leaf& last = samples->leaves[i];
    const SampledValues now = sample(own_param(plan, i));
    jumps[i] = goes_on && now != last.after ? jump_of(last, now) : 0;
    if (jumps[i] > limit && !may_be_projection(last.after, now, samples->steps <= 1))
      is_load |= std::ranges::all_of(last.after,
                                     [&](double value) { return jumps[i] > kShareInLoad * std::abs(value); });
    last.before = now;
  }
  if (!is_load) {
    for (const double jump : jumps) samples->reach = std::max(samples->reach, jump);
    return;
  }
  std::unordered_map<PathHash, TensorView> loaded;
  for (std::size_t i = 0; i < jumps.size(); ++i) {
    if (jumps[i] > limit) loaded.emplace(plan.leaves[i].path, own_param(plan, i));
  }
  renew_copies(state, loaded);
}

void sample_params(const Definition& root, const Scope& scope, ErasedState state, const Tree* updates) {
  const Plan& plan = scope.plan;
  ParamSamples* const samples = samples_in(root, plan, state);
  // A wrapper may have started the state afresh.
  if (samples == nullptr || samples->leaves.size() != plan.leaves.size()) return;
  if (updates == nullptr) {
    for (const Leaf& leaf : plan.leaves)
      samples->leaves[leaf.index].after = sample(own_param(plan, leaf.index));
  } else {
    for_each_leaf(Node(*updates),
                  [&, next = plan.leaves.begin()](const Path& path, const Node& update) mutable {
                    if (next == plan.leaves.end() || next->path != path.hash) return;
                    auto& [before, after] = samples->leaves[next++->index];
                    // Where a row-sparse update takes the sampled values is left unknown.
                    after.fill(update.kind() == TreeKind::row_sparse ? NAN : 0);
                    if (update.owned_tensor() != nullptr) after = sample(*update.owned_tensor());
                    for (std::size_t i = 0; i < after.size(); ++i) after[i] += before[i];
                  });
  }
  const bool is_step = plan.open_rounds == 0 && std::ranges::any_of(groups_of(scope), &Group::has_values);
  double reach = is_step ? 0.9 * samples->reach : samples->reach;
  for (const auto& [before, after] : samples->leaves) {
    for (std::size_t i = 0; i < after.size(); ++i) {
      if (const double move = std::abs(after[i] - before[i]); std::isfinite(move))
        reach = std::max(reach, move);
    }
  }
  samples->reach = reach;
  samples->steps += is_step ? 1 : 0;
  samples->digest = digest_of(scope, state);
}

}  // namespace optx::detail
