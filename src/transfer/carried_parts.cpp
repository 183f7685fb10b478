#include "transfer/carried_parts.hpp"

#include <algorithm>
#include <set>

#include "transfer/plan.hpp"
#include "tree/leaf_rule.hpp"

namespace optx::detail {
namespace {

std::map<PathHash, CarriedParam> params_of(const FlatState& state) {
  std::map<PathHash, CarriedParam> params;
  // The trees come first, since a user may have resized them since `init`.
  for (const StateTensor& tensor : state.tensors) {
    const PartField& field = *tensor.field;
    const bool mirrors =
        field.is_mirrored() || (field.tree() != nullptr && field.holds(FieldRole::master_copy));
    if (!mirrors || field.holds(FieldRole::other_shapes) || params.contains(tensor.path)) continue;
    params.emplace(tensor.path, CarriedParam{std::string(tensor.leaf_name()), tensor.memory.shape()});
  }
  std::set<const void*> seen;
  for (const StatePart& part : state.parts) {
    const auto* outline = part.provenance() != nullptr ? part.provenance()->params.get() : nullptr;
    if (outline == nullptr || part.lies_in(FieldRole::other_shapes) || !seen.insert(outline).second) continue;
    for (const ParamOutline& each : *outline) {
      CarriedParam& param =
          params.emplace(each.hash, CarriedParam{each.names.front(), each.shape}).first->second;
      param.names = each.names;
      param.outline = &each;
    }
  }
  return params;
}

CarriedPart read_part(PartTensors tensors, const FlatState& state) {
  const StatePart& part = *tensors.part;
  CarriedPart read{std::move(tensors), std::string(part.state.type->name)};
  if (part.state.type->kind == StateKind::named && part.parent)
    read.kind = joined_path(state.parts[*part.parent].state.type->name, part.name);
  read.ages = part.ages();
  for (const StateTensor* number : read.numbers) {
    if (number->memory.address() == part.counter(FieldRole::schedule_step)) read.schedule_step = number;
  }
  for (const auto& entry : read.leaves) read.inputs[entry.first];
  read.knows_leaves = !read.leaves.empty() || part.provenance() != nullptr;
  if (const Provenance* provenance = part.provenance()) {
    read.stage = provenance->stage;
    read.sharded = provenance->sharded;
    for (std::size_t i = 0; i < provenance->leaves.size(); ++i)
      read.inputs[provenance->leaves[i]] = provenance->inputs[i];
  }
  return read;
}

/// Gives a part the leaves of the nearest group, mask or stage around it that knows its own.
bool inherit_leaves(CarriedPart& to, const std::vector<StatePart>& parts) {
  std::string_view group;
  for (const StatePart* inner = to.part; inner->parent;) {
    const StatePart& outer = parts[*inner->parent];
    if (outer.scope) {
      if (outer.scope->values == nullptr) return false;
      for (const auto& [path, value, choice] : outer.scope->values->entries) {
        if (value && outer.scope->belongs(value.get(), group)) to.inputs[path];
      }
      return true;
    }
    if (outer.provenance() != nullptr) {
      for (const PathHash path : outer.provenance()->leaves) to.inputs[path];
      return true;
    }
    group = inner->name;
    inner = &outer;
  }
  // It is for all the leaves, of which the other parts may know.
  for (const StatePart& other : parts) {
    if (other.provenance() == nullptr) continue;
    for (const PathHash path : other.provenance()->leaves) to.inputs[path];
  }
  return !to.inputs.empty();
}

}  // namespace

CarriedState::CarriedState(const FlatState& state) : params(params_of(state)) {
  std::map<std::string_view, const PathHash*> by_path;
  for (const auto& [hash, param] : params) {
    by_path.emplace(param.path, &hash);
    knows_all_params = knows_all_params || param.outline != nullptr;
  }
  for (const StateTensor& tensor : state.tensors) {
    if (tensor.field->tree() == nullptr) continue;
    if (tensor.field->is_mirrored() && !tensor.field->holds(FieldRole::other_shapes)) knows_all_params = true;
    const PathHash* above = params.contains(tensor.path) ? nullptr : owner_of(tensor.leaf_name(), by_path);
    const PathHash owner = owners[tensor.path] = above != nullptr ? *above : tensor.path;
    CarriedParam& param =
        params.try_emplace(owner, CarriedParam{std::string(tensor.leaf_name()), std::nullopt}).first->second;
    if (starts_from_params(tensor) && tensor.memory.shape() == param.shape &&
        !is_quantized(tensor.memory.dtype()))
      param.copies.push_back(&tensor);
  }

  for (PartTensors& tensors : state.by_part()) parts.push_back(read_part(std::move(tensors), state));
  const bool sharded = std::ranges::any_of(parts, &CarriedPart::sharded);
  for (CarriedPart& part : parts) {
    if (part.knows_leaves || part.numbers.empty()) continue;
    part.knows_leaves = inherit_leaves(part, state.parts);
    part.sharded = sharded;
  }
}

}  // namespace optx::detail
