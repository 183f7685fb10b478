#include "optx/carry_state.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "transforms/carried_parts.hpp"
#include "tree/elements.hpp"

namespace optx {
using namespace detail;
namespace {

bool fits(const CarriedItem& from, const CarriedItem& to) {
  const DType dtype = to.values.dtype();
  return from.field == to.field && from.values.shape() == to.values.shape() &&
         (from.values.dtype() == dtype ||
          (is_float(element_dtype(dtype)) && is_float(element_dtype(from.values.dtype()))));
}

void copy(CarriedItem& from, CarriedItem& to) {
  writable(to.values).copy_from(from.values);
  from.used = to.used = true;
}

bool is_same_kind(const CarriedPart& from, const CarriedPart& to) {
  return from.part.state.type->name == to.part.state.type->name &&
         (from.rule.empty() || to.rule.empty() || from.rule == to.rule);
}

bool has_same_units(const CarriedPart& to, const Signal& old, const Signal& now) {
  if (!old.known || !now.known || !(to.has_means || to.has_mean_squares)) return true;
  if (old.unknown != now.unknown && !(old.descends && now.descends)) return false;
  return old.scaled == now.scaled && old.rules == now.rules && (old.negated == now.negated || !to.has_means);
}

/// Copies all that `to` keeps for a leaf, or nothing: moments with and without a history do not go together.
bool copy_leaf(CarriedPart& from, CarriedPart& to, PathHash path) {
  const CarriedLeaf& old = from.leaves.at(path);
  const CarriedLeaf& now = to.leaves.at(path);
  if (!has_same_units(to, old.input, now.input)) return false;
  std::vector<std::pair<std::size_t, std::size_t>> pairs;
  for (const std::size_t target : now.items) {
    const auto source = std::find_if(old.items.begin(), old.items.end(), [&](std::size_t each) {
      return !from.items[each].used && fits(from.items[each], to.items[target]);
    });
    if (source == old.items.end()) return false;
    pairs.emplace_back(*source, target);
  }
  for (const auto& [source, target] : pairs) copy(from.items[source], to.items[target]);
  return true;
}

void copy_numbers(CarriedPart& from, CarriedPart& to) {
  for (CarriedItem& target : to.items) {
    if (target.of_leaf) continue;
    const auto source = std::find_if(from.items.begin(), from.items.end(), [&](const CarriedItem& each) {
      return !each.of_leaf && fits(each, target);
    });
    if (source != from.items.end()) copy(*source, target);
  }
}

class Carrier {
 public:
  explicit Carrier(ErasedState from) : old_(carried_parts(from)) {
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
      copy_numbers(*source, to);
    } else if (to.schedule_step) {
      source = counterpart(to, [](const CarriedPart& from) { return from.schedule_step.has_value(); });
      if (source != nullptr)
        copy(source->items[source->schedule_step.value_or(0)], to.items[*to.schedule_step]);
    }
    to.part.set_ages(ages);
  }

  const std::vector<CarriedPart>& old() const { return old_; }

 private:
  using Votes = std::map<CarriedPart*, std::size_t>;

  const std::vector<CarriedPart*>& holders_of(PathHash path) { return holders_[path]; }

  /// Returns the part that gave most.
  CarriedPart* fill_leaves(CarriedPart& to, LeafAges& ages) {
    Votes given;
    for (const auto& [path, leaf] : to.leaves) {
      for (CarriedPart* from : holders_of(path)) {
        if (leaf.items.empty() || !is_same_kind(*from, to) || !copy_leaf(*from, to, path)) continue;
        if (from->ages.contains(path)) ages[path] = from->ages.at(path);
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

  std::vector<CarriedPart> old_;
  std::unordered_map<PathHash, std::vector<CarriedPart*>> holders_;
};

}  // namespace

CarryReport carry_state(const StateView& from, const StateRef& into) {
  Carrier carrier(from.erased());
  CarryReport report;
  for (CarriedPart& part : carried_parts(into.erased())) {
    carrier.fill(part);
    for (const CarriedItem& item : part.items)
      (item.used ? report.carried : report.fresh).push_back(item.place);
  }
  for (const CarriedPart& part : carrier.old()) {
    for (const CarriedItem& item : part.items) {
      if (!item.used) report.dropped.push_back(item.place);
    }
  }
  return report;
}

}  // namespace optx
