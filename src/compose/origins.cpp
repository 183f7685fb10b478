// Follows each leaf's update through a new composition, and notes in the ledgers what reaches each stage.
#include "compose/definition.hpp"
#include "state/state_parts.hpp"

namespace optx::detail {
namespace {

void pass_through(const Definition& stage, Signal& signal) {
  signal.negated = signal.negated != stage.negates;
  signal.scaled = signal.scaled || stage.effect == Effect::scales;
  if (stage.effect == Effect::rewrites) signal.rules += hash_text(0, stage.traits.name);
  if (!stage.built_in) signal.unknown += hash_text(0, stage.traits.name);
}

/// For a state whose own `init` took the update that reaches it for the gradient.
Signal after(const Signal& outer, const Signal& inner) {
  return {.known = outer.known && inner.known,
          .negated = outer.negated != inner.negated,
          .scaled = outer.scaled || inner.scaled,
          .rules = outer.rules + inner.rules,
          .unknown = outer.unknown + inner.unknown,
          .descends = outer.descends != inner.descends};
}

/// Corrects the ledgers that a user's wrapper got from the `init` of its inner transformations.
void nest_ledgers(ErasedState inner, const Origin& outer) {
  std::unordered_map<PathHash, Signal> reaching;
  for (const StatePart& part : parts_of(inner)) {
    if (part.origin() == nullptr) continue;
    for (std::size_t i = reaching.size(); i < outer.leaves.size(); ++i)
      reaching[outer.leaves[i]] = outer.inputs[i];
    Origin origin = *part.origin();
    origin.sharded = origin.sharded || outer.sharded;
    for (std::size_t i = 0; i < origin.leaves.size(); ++i)
      origin.inputs[i] = after(reaching[origin.leaves[i]], origin.inputs[i]);
    part.ledger()->origin = std::make_shared<const Origin>(std::move(origin));
  }
}

}  // namespace

void open_ledgers(const Definition& definition, Updates& updates, ErasedState state) {
  struct Visited {
    ErasedState state;
    Origin origin;
    std::span<Leaf* const> leaves;
    bool built_in;
    bool notes_first_steps;
  };
  std::vector<Signal> signals(updates.scope().plan.leaves.size(), {.known = true});
  std::vector<Visited> visited;
  const auto params = std::make_shared<std::vector<ParamOutline>>();
  const auto follow = [&](const Definition& stage, Updates& seen, ErasedState own) {
    const Scope& scope = seen.scope();
    Origin origin{stage.traits.name, stage.facts, scope.shares > 1 || stage.shards, {}, {}, params};
    for (const Leaf* leaf : scope.leaves) {
      origin.leaves.push_back(leaf->path);
      origin.inputs.push_back(signals[leaf->index]);
      pass_through(stage, signals[leaf->index]);
    }
    if (!stage.built_in || own.type->ledger(own.object) != nullptr)
      visited.push_back({own, std::move(origin), scope.leaves, stage.built_in, stage.notes_first_steps});
  };
  walk(definition, updates, state, follow, false);

  for_each_present(Node(*updates.scope().plan.structure), [&](const Path& path, const Node& leaf) {
    const std::optional<LeafType> type = type_of(leaf.content());
    if (type && is_float(type->dtype)) params->push_back({path.hash, names_of(path, leaf), type->shape});
  });
  for (Visited& each : visited) {
    for (std::size_t i = 0; i < each.leaves.size(); ++i)
      each.origin.inputs[i].descends = signals[each.leaves[i]->index].negated;
    if (!each.built_in) nest_ledgers(each.state, each.origin);
    StateLedger* ledger = each.state.type->ledger(each.state.object);
    if (ledger == nullptr || ledger->origin) continue;
    *ledger = {std::make_shared<const Origin>(std::move(each.origin)),
               std::vector<std::int64_t>(each.leaves.size(), each.notes_first_steps ? 1 : 0)};
  }
}

}  // namespace optx::detail
