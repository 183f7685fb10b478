#include "transforms/carried_parts.hpp"

#include <algorithm>

#include "optx/partition.hpp"
#include "tree/leaf_rule.hpp"

namespace optx::detail {
namespace {

void add_field(CarriedPart& to, const PartField& field) {
  to.has_means = to.has_means || field.holds("mean");
  to.has_mean_squares = to.has_mean_squares || field.holds("mean_square");
  const auto* scalar = std::get_if<Scalar>(&field.field);
  if (scalar != nullptr && scalar->data == to.part.counter("schedule_step"))
    to.schedule_step = to.items.size();
  const std::string place = to.part.place + field.name;
  const bool is_tree = field.tree() != nullptr;
  for_each_tensor(tree_of(field.field), [&](const Path& path, const TensorView& tensor) {
    if (is_tree) to.leaves[path.hash].items.push_back(to.items.size());
    to.items.push_back({path.depth > 0 ? place + "/" + path.text() : place, field.name, is_tree, tensor});
  });
  to.has_tensors = !to.leaves.empty();
}

CarriedPart read_part(const StatePart& part) {
  CarriedPart read{.part = part, .ages = part.ages()};
  for (const PartField& field : part.fields) add_field(read, field);
  read.knows_leaves = read.has_tensors;
  if (const Origin* origin = part.origin()) {
    read.stage = origin->stage;
    read.rule = origin->facts.rule;
    read.sharded = origin->sharded;
    read.knows_leaves = true;
    for (std::size_t i = 0; i < origin->leaves.size(); ++i)
      read.leaves[origin->leaves[i]].input = origin->inputs[i];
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
    if (outer.part.origin() != nullptr) {
      for (const PathHash path : outer.part.origin()->leaves) to.leaves[path];
      return true;
    }
    group = inner->name;
    inner = &outer.part;
  }
  // It is for all the leaves, of which the other parts may know.
  for (const CarriedPart& other : parts) {
    if (other.part.origin() == nullptr) continue;
    for (const PathHash path : other.part.origin()->leaves) to.leaves[path];
  }
  return !to.leaves.empty();
}

}  // namespace

std::vector<CarriedPart> carried_parts(ErasedState state) {
  std::vector<CarriedPart> parts;
  for (const StatePart& part : parts_of(state)) parts.push_back(read_part(part));
  const bool sharded =
      std::any_of(parts.begin(), parts.end(), [](const CarriedPart& each) { return each.sharded; });
  for (CarriedPart& part : parts) {
    if (part.knows_leaves || part.items.empty()) continue;
    part.knows_leaves = inherit_leaves(part, parts);
    part.sharded = sharded;
  }
  return parts;
}

}  // namespace optx::detail
