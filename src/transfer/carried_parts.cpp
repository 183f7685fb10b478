#include "transfer/carried_parts.hpp"

#include <algorithm>
#include <set>

#include "optx/partition.hpp"
#include "optx/wrappers/precision.hpp"
#include "tree/leaf_rule.hpp"

namespace optx::detail {
namespace {

using Params = std::map<PathHash, CarriedParam>;

Params params_of(const std::vector<StatePart>& parts) {
  Params params;
  // The trees come first, since a user may have resized them since `init`.
  for (const StatePart& part : parts) {
    for (const PartField& field : part.fields) {
      const bool mirrors =
          std::holds_alternative<Mirrored>(field.field) || part.as<MasterWeightsState>() != nullptr;
      if (!mirrors || part.has_other_shapes || field.tree() == nullptr) continue;
      for_each_tensor(*field.tree(), [&](const Path& path, const TensorView& leaf) {
        if (!params.contains(path.hash)) params[path.hash] = {path.text(), leaf.shape()};
      });
    }
  }
  std::set<const void*> seen;
  for (const StatePart& part : parts) {
    const auto* outline = part.provenance() != nullptr ? part.provenance()->params.get() : nullptr;
    if (outline == nullptr || part.has_other_shapes || !seen.insert(outline).second) continue;
    for (const auto& [hash, names, shape] : *outline)
      params.emplace(hash, CarriedParam{names.front(), shape}).first->second.names = names;
  }
  return params;
}

PathHash param_above(const Path& path, Params& params) {
  for (const Path* above = &path; above != nullptr; above = above->parent) {
    if (params.contains(above->hash) && params.at(above->hash).shape) return above->hash;
  }
  params.emplace(path.hash, CarriedParam{path.text(), std::nullopt});
  return path.hash;
}

void add_field(CarriedPart& to, const PartField& field, Params& params) {
  to.has_means = to.has_means || field.holds("mean");
  to.has_mean_squares = to.has_mean_squares || field.holds("mean_square");
  const auto* scalar = std::get_if<Scalar>(&field.field);
  if (scalar != nullptr && scalar->data == to.part.counter("schedule_step"))
    to.schedule_step = to.items.size();
  const std::string place = to.part.place + field.name;
  const bool is_tree = field.tree() != nullptr;
  const bool is_copy = field.holds("parameters");
  const bool is_mix = field.holds("mix_of_rows") || (is_tree && to.part.has_other_shapes);
  for_each_tensor(tree_of(field.field), [&](const Path& path, const TensorView& tensor) {
    if (is_tree) {
      to.leaves[path.hash].items.push_back(to.items.size());
      to.leaves[path.hash].param = param_above(path, params);
    }
    to.items.push_back({path.depth > 0 ? place + "/" + path.text() : place, field.name, is_tree, tensor,
                        std::holds_alternative<Mirrored>(field.field), is_copy, is_mix});
  });
  to.has_tensors = !to.leaves.empty();
}

CarriedPart read_part(const StatePart& part, Params& params) {
  CarriedPart read{.part = part, .ages = part.ages()};
  for (const PartField& field : part.fields) add_field(read, field, params);
  read.knows_leaves = read.has_tensors;
  if (const Provenance* provenance = part.provenance()) {
    read.stage = provenance->stage;
    read.sharded = provenance->sharded;
    read.knows_leaves = true;
    for (std::size_t i = 0; i < provenance->leaves.size(); ++i)
      read.leaves[provenance->leaves[i]].input = provenance->inputs[i];
  }
  return read;
}

template <class T, class Keep>
bool take_leaves(CarriedPart& to, const LeafValues<T>& values, Keep keep) {
  if (!values.resolved) return false;
  for (const auto& [path, value, choice] : values.resolved->entries) {
    if (value && keep(*static_cast<const T*>(value.get()))) to.leaves[path];
  }
  return true;
}

/// Gives a part the leaves of the nearest group, mask or stage around it that knows its own.
bool inherit_leaves(CarriedPart& to, const std::vector<CarriedPart>& parts) {
  std::string_view group;
  for (const StatePart* inner = &to.part; inner->parent;) {
    const CarriedPart& outer = parts[*inner->parent];
    if (const auto* partition = outer.part.as<PartitionState>())
      return take_leaves(to, partition->labels, [&](const Label& label) { return label.name == group; });
    if (const auto* masked = outer.part.as<MaskedState>())
      return take_leaves(to, masked->mask, std::identity());
    if (outer.part.provenance() != nullptr) {
      for (const PathHash path : outer.part.provenance()->leaves) to.leaves[path];
      return true;
    }
    group = inner->name;
    inner = &outer.part;
  }
  // It is for all the leaves, of which the other parts may know.
  for (const CarriedPart& other : parts) {
    if (other.part.provenance() == nullptr) continue;
    for (const PathHash path : other.part.provenance()->leaves) to.leaves[path];
  }
  return !to.leaves.empty();
}

}  // namespace

const StateFacts& CarriedPart::facts() const {
  static const StateFacts none;
  return part.provenance() != nullptr ? part.provenance()->facts : none;
}

CarriedState::CarriedState(ErasedState state) {
  const std::vector<StatePart> structs = parts_of(state);
  params = params_of(structs);
  for (const StatePart& part : structs) parts.push_back(read_part(part, params));
  const bool sharded =
      std::any_of(parts.begin(), parts.end(), [](const CarriedPart& each) { return each.sharded; });
  for (CarriedPart& part : parts) {
    if (part.knows_leaves || part.items.empty()) continue;
    part.knows_leaves = inherit_leaves(part, parts);
    part.sharded = sharded;
  }
}

}  // namespace optx::detail
