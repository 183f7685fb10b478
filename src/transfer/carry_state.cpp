#include "optx/carry_state.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "transfer/copy_leaf.hpp"

namespace optx {
using namespace detail;
namespace {

bool is_same_kind(const CarriedPart& from, const CarriedPart& to) {
  return from.part.state.type->name == to.part.state.type->name &&
         (from.facts().rule.empty() || to.facts().rule.empty() || from.facts().rule == to.facts().rule);
}

bool has_same_units(const CarriedPart& to, const Units& old, const Units& now) {
  if (!old.known || !now.known || !(to.has_means || to.has_mean_squares)) return true;
  if (old.unknown != now.unknown && !(old.descends && now.descends)) return false;
  return old.scaled == now.scaled && old.rules == now.rules && (old.negated == now.negated || !to.has_means);
}

void copy_numbers(CarriedPart& from, CarriedPart& to, bool without_mixes) {
  for (CarriedItem& target : to.items) {
    if (target.of_leaf || (without_mixes && target.is_mix_of_rows)) continue;
    const auto source = std::find_if(from.items.begin(), from.items.end(), [&](const CarriedItem& each) {
      return !each.of_leaf && fits(each, target);
    });
    if (source != from.items.end()) copy_item(*source, target);
  }
}

class Carrier {
 public:
  Carrier(std::vector<CarriedPart>& old, const Changes& changes) : old_(old), changes_(changes) {
    for (CarriedPart& part : old_) {
      for (const auto& entry : part.leaves) holders_[entry.first].push_back(&part);
    }
  }

  void fill(CarriedPart& to) {
    if (to.items.empty() || to.part.state.type->name == "named") return;
    LeafAges ages = to.ages;
    const auto same_kind = [&](const CarriedPart& from) { return is_same_kind(from, to); };
    if (CarriedPart* source = to.has_tensors ? fill_leaves(to, ages) : counterpart(to, same_kind)) {
      source->used = true;
      copy_numbers(*source, to, std::ranges::any_of(to.leaves, [&](const auto& entry) {
        const LeafChange& change = changes_.of(entry.second.param);
        return !entry.second.items.empty() && (change.starts_fresh || change.moved() != 0);
      }));
    } else if (to.schedule_step) {
      source = counterpart(to, [](const CarriedPart& from) { return from.schedule_step.has_value(); });
      if (source != nullptr)
        copy_item(source->items[source->schedule_step.value_or(0)], to.items[*to.schedule_step]);
    }
    to.part.set_ages(ages);
  }

 private:
  using Votes = std::map<CarriedPart*, std::size_t>;

  const std::vector<CarriedPart*>& holders_of(PathHash path) { return holders_[path]; }

  /// Returns the part that gave most.
  CarriedPart* fill_leaves(CarriedPart& to, LeafAges& ages) {
    Votes given;
    for (const auto& [path, leaf] : to.leaves) {
      for (CarriedPart* from : holders_of(path)) {
        if (leaf.items.empty() || !is_same_kind(*from, to) ||
            !has_same_units(to, from->leaves.at(path).input, leaf.input))
          continue;
        const LeafOutcome outcome = copy_leaf(*from, to, path, changes_.of(leaf.param));
        if (outcome == LeafOutcome::unrelated) continue;
        if (outcome == LeafOutcome::copied && from->ages.contains(path)) ages[path] = from->ages.at(path);
        ++given[from];
        break;
      }
    }
    return winner(given, to);
  }

  /// The part that had most of the leaves of `to`, among those that are `suitable`.
  CarriedPart* counterpart(const CarriedPart& to, FunctionRef<bool(const CarriedPart&)> suitable) {
    Votes shared;
    for (const auto& entry : to.leaves) {
      for (CarriedPart* from : holders_of(entry.first)) {
        if (suitable(*from)) ++shared[from];
      }
    }
    // Where the leaves cannot tell, or tell each process something else, the place does.
    for (CarriedPart& from : old_) {
      if (!suitable(from)) continue;
      const bool same_place = from.part.place == to.part.place;
      if (same_place && (from.sharded || to.sharded)) return &from;
      if (!from.knows_leaves || !to.knows_leaves || (same_place && from.leaves.empty() && to.leaves.empty()))
        shared.emplace(&from, 0);
    }
    return winner(shared, to);
  }

  static CarriedPart* winner(const Votes& votes, const CarriedPart& to) {
    const auto merit = [&](const Votes::value_type& entry) {
      const CarriedPart& from = *entry.first;
      return std::tuple(entry.second, from.stage == to.stage, from.part.place == to.part.place, !from.used);
    };
    const auto best = std::max_element(votes.begin(), votes.end(),
                                       [&](const auto& a, const auto& b) { return merit(a) < merit(b); });
    return best == votes.end() ? nullptr : best->first;
  }

  std::vector<CarriedPart>& old_;
  const Changes& changes_;
  std::unordered_map<PathHash, std::vector<CarriedPart*>> holders_;
};

}  // namespace

CarryReport carry_state(const StateView& from, const StateRef& into, const CarryOptions& options) {
  CarriedState old(erased_state(from));
  CarriedState next(erased_state(into));
  const Changes changes(old, next, options);
  Carrier carrier(old.parts, changes);
  CarryReport report;
  for (CarriedPart& part : next.parts) {
    carrier.fill(part);
    for (const CarriedItem& item : part.items)
      (item.used ? report.carried : report.fresh).push_back(item.place);
  }
  for (const CarriedPart& part : old.parts) {
    for (const CarriedItem& item : part.items) {
      if (!item.used) report.dropped.push_back(item.place);
    }
  }
  return report;
}

}  // namespace optx
