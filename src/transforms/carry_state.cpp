#include "optx/carry_state.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "tree/node.hpp"
#include "tree/state_fields.hpp"

namespace optx {

using namespace detail;

namespace {

struct Item {
  std::string place;
  std::string field;
  /// Of a tree's leaf; the others stand for their whole struct.
  std::optional<PathHash> leaf;
  TensorView values;
  bool used = false;
};

/// One state struct, without the states inside it.
struct Part {
  std::string_view type;
  std::string place;
  std::vector<Item> items{};
  bool has_trees = false;
  bool used = false;
};

std::vector<Part> parts_of(ErasedState state) {
  std::vector<Part> parts;
  std::map<std::string, std::size_t> by_place;
  for_each_array(state, [&](const StateArray& array) {
    const std::string place = array.path.substr(0, array.path.size() - array.name.size());
    const auto [entry, is_new] = by_place.emplace(place, parts.size());
    if (is_new) parts.push_back({array.owner.type->name, place});
    Part& part = parts[entry->second];
    const bool is_tree =
        std::holds_alternative<Mirrored>(array.field) || std::holds_alternative<Unmirrored>(array.field);
    part.has_trees = part.has_trees || is_tree;
    for_each_tensor(tree_of(array.field), [&](const Path& path, const TensorView& tensor) {
      part.items.push_back({path.parent != nullptr ? array.path + "/" + path.text() : array.path, array.name,
                            is_tree ? std::optional(path.hash) : std::nullopt, tensor});
    });
  });
  return parts;
}

bool copy_if_fits(Item& from, Item& to) {
  const DType dtype = to.values.dtype();
  if (from.values.shape() != to.values.shape() ||
      (from.values.dtype() != dtype && !(is_float(dtype) && is_float(from.values.dtype()))))
    return false;
  TensorRef(const_cast<void*>(to.values.data()), dtype, to.values.shape()).copy_from(from.values);
  return from.used = to.used = true;
}

class Carrier {
 public:
  explicit Carrier(ErasedState from) : old_(parts_of(from)) {
    for (Part& part : old_) {
      for (Item& item : part.items) {
        if (item.leaf)
          leaves_.emplace(std::tuple(part.type, item.field, *item.leaf), std::pair(&part, &item));
      }
    }
  }

  void fill(Part& part) {
    if (part.type == "named") return;
    Part* source = part.has_trees ? fill_leaves(part) : counterpart(part);
    if (source == nullptr) return;
    source->used = true;
    for (Item& item : part.items) {
      if (item.leaf) continue;
      const auto same = std::find_if(source->items.begin(), source->items.end(),
                                     [&](const Item& each) { return each.field == item.field; });
      if (same != source->items.end()) copy_if_fits(*same, item);
    }
  }

  const std::vector<Part>& old() const { return old_; }

 private:
  /// Returns the part that gave most.
  Part* fill_leaves(Part& part) {
    std::map<Part*, std::size_t> given;
    for (Item& item : part.items) {
      if (!item.leaf) continue;
      for (auto [each, end] = leaves_.equal_range({part.type, item.field, *item.leaf});
           each != end && !item.used; ++each) {
        const auto [source, candidate] = each->second;
        if (!candidate->used && copy_if_fits(*candidate, item)) ++given[source];
      }
    }
    const auto most = std::max_element(given.begin(), given.end(),
                                       [](const auto& a, const auto& b) { return a.second < b.second; });
    return most == given.end() ? nullptr : most->first;
  }

  // New groups outnumbering the old ones share the last, so that all their schedules go on from the same
  // step.
  Part* counterpart(const Part& part) {
    Part* best = nullptr;
    for (Part& each : old_) {
      if (each.type != part.type) continue;
      if (each.place == part.place) return &each;
      if (best == nullptr || best->used) best = &each;
    }
    return best;
  }

  std::vector<Part> old_;
  std::multimap<std::tuple<std::string_view, std::string, PathHash>, std::pair<Part*, Item*>> leaves_;
};

}  // namespace

CarryReport carry_state(const StateView& from, const StateRef& into) {
  Carrier carrier(from.erased());
  CarryReport report;
  for (Part& part : parts_of(into.erased())) {
    carrier.fill(part);
    for (const Item& item : part.items) (item.used ? report.carried : report.fresh).push_back(item.place);
  }
  for (const Part& part : carrier.old()) {
    for (const Item& item : part.items) {
      if (!item.used) report.dropped.push_back(item.place);
    }
  }
  return report;
}

}  // namespace optx
