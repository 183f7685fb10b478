#include "optx/carry_state.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "state/dormant.hpp"
#include "transfer/changes.hpp"
#include "transfer/plan.hpp"

namespace optx {
using namespace detail;
namespace {

bool is_same_kind(const CarriedPart& from, const CarriedPart& to) {
  const std::string_view old_rule = from.part->facts().rule;
  const std::string_view rule = to.part->facts().rule;
  return from.kind == to.kind && (old_rule.empty() || rule.empty() || old_rule == rule);
}

bool has_same_units(const StatePart& part, const Units& old, const Units& now) {
  const auto has = [&](FieldRole role) {
    return std::ranges::any_of(part.fields, [&](const PartField& field) { return field.holds(role); });
  };
  if (!old.known || !now.known || !(has(FieldRole::mean) || has(FieldRole::mean_square))) return true;
  if (old.unknown != now.unknown && !(old.descends && now.descends)) return false;
  return old.scaled == now.scaled && old.rules == now.rules &&
         (old.negated == now.negated || !has(FieldRole::mean));
}

/// Finds the old struct for each leaf of a new one by its type and units, and for its numbers by votes.
class Carrier {
 public:
  Carrier(const FlatState& state, CarriedState& old, Transfer& transfer)
      : state_(state), old_(old.parts), transfer_(transfer) {
    for (const StateTensor& tensor : state.tensors) {
      const bool is_zeros = is_dormant(tensor.memory) && !tensor.field->holds(FieldRole::parameters);
      sources.push_back(
          {tensor.name, is_zeros ? OldValues(Zeros{tensor.memory.shape()}) : tensor.memory, tensor.built});
    }
    for (CarriedPart& part : old_) {
      for (const auto& entry : part.inputs) holders_[entry.first].push_back(&part);
    }
  }

  void fill(const CarriedPart& to, FunctionRef<const LeafChange&(PathHash)> change_at) {
    if (to.numbers.empty() && to.leaves.empty()) return;
    const auto same_kind = [&](const CarriedPart& from) { return is_same_kind(from, to); };
    if (CarriedPart* from = to.leaves.empty() ? counterpart(to, same_kind) : fill_leaves(to, change_at)) {
      from->used = true;
      for (const StateTensor* number : to.numbers) {
        for (const StateTensor* old : from->numbers) {
          if (old->field->name == number->field->name) transfer_.take_number(*number, source_of(old));
        }
      }
    } else if (to.schedule_step != nullptr) {
      from = counterpart(to, [](const CarriedPart& each) { return each.schedule_step != nullptr; });
      if (from != nullptr) transfer_.take_number(*to.schedule_step, source_of(from->schedule_step));
    }
  }

  /// One for each tensor of the old state.
  std::vector<Source> sources;

 private:
  using Votes = std::map<CarriedPart*, std::size_t>;

  Source* source_of(const StateTensor* old) {
    return &sources[static_cast<std::size_t>(old - state_.tensors.data())];
  }

  /// Returns the part that gave most.
  CarriedPart* fill_leaves(const CarriedPart& to, FunctionRef<const LeafChange&(PathHash)> change_at) {
    Votes votes;
    for (const auto& [path, tensors] : to.leaves) {
      for (CarriedPart* from : holders_[path]) {
        if (from->given.contains(path) || !is_same_kind(*from, to) ||
            !has_same_units(*to.part, from->inputs.at(path), to.inputs.at(path)))
          continue;
        OldLeaf old{from->part->facts()};
        if (const auto held = from->leaves.find(path); held != from->leaves.end()) {
          for (const StateTensor* tensor : held->second)
            old.fields.emplace_back(tensor->field->name, source_of(tensor));
        }
        const LeafOutcome outcome = transfer_.take_leaf(tensors, old, change_at(path));
        if (outcome == LeafOutcome::unrelated) continue;
        if (outcome == LeafOutcome::copied && from->ages.contains(path))
          transfer_.set_age(*to.part, path, from->ages.at(path));
        from->given.insert(path);
        ++votes[from];
        break;
      }
    }
    return winner(votes, to);
  }

  /// The part that had most of the leaves of `to`, among those that are `suitable`.
  CarriedPart* counterpart(const CarriedPart& to, FunctionRef<bool(const CarriedPart&)> suitable) {
    Votes shared;
    for (const auto& entry : to.inputs) {
      for (CarriedPart* from : holders_[entry.first]) {
        if (suitable(*from)) ++shared[from];
      }
    }
    // Where the leaves cannot tell, or tell each process something else, the place does.
    for (CarriedPart& from : old_) {
      if (!suitable(from)) continue;
      const bool same_place = from.part->place == to.part->place;
      if (same_place && (from.sharded || to.sharded)) return &from;
      if (!from.knows_leaves || !to.knows_leaves || (same_place && from.inputs.empty() && to.inputs.empty()))
        shared.emplace(&from, 0);
    }
    return winner(shared, to);
  }

  static CarriedPart* winner(const Votes& votes, const CarriedPart& to) {
    const auto merit = [&](const Votes::value_type& entry) {
      const CarriedPart& from = *entry.first;
      return std::tuple(entry.second, from.stage == to.stage, from.part->place == to.part->place, !from.used);
    };
    const auto best = std::max_element(votes.begin(), votes.end(),
                                       [&](const auto& a, const auto& b) { return merit(a) < merit(b); });
    return best == votes.end() ? nullptr : best->first;
  }

  const FlatState& state_;
  std::vector<CarriedPart>& old_;
  Transfer& transfer_;
  std::unordered_map<PathHash, std::vector<CarriedPart*>> holders_;
};

}  // namespace

CarryReport carry_state(const StateView& from, const StateRef& into, const CarryOptions& options) {
  const FlatState flat(from);
  Transfer transfer("carry_state", into);
  CarriedState old(flat);
  const CarriedState next(transfer.state);
  const Changes changes(old, next, options);
  Carrier carrier(flat, old, transfer);
  for (const CarriedPart& part : next.parts)
    carrier.fill(part, [&](PathHash path) -> const LeafChange& { return changes.of(next.owners.at(path)); });
  CarryReport report = transfer.prepare(carrier.sources);
  transfer.commit();
  return report;
}

}  // namespace optx
