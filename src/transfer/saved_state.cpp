#include "transfer/saved_state.hpp"

#include <algorithm>
#include <set>
#include <sstream>

#include "io/safetensors/flatten.hpp"
#include "io/safetensors/unflatten.hpp"
#include "support/messages.hpp"
#include "tensor/elements.hpp"

namespace optx::detail {
namespace {

/// A struct, and a number of it that older files have and that is not restored.
constexpr std::pair<std::string_view, std::string_view> kRetired{"DifferentiallyPrivateAggregateState",
                                                                 "rng_key"};

std::vector<Source> state_arrays(const Archive& archive) {
  std::vector<Source> arrays;
  for (const StoredTensor& stored : archive.tensors) {
    if (is_within(stored.name, "state")) arrays.push_back({stored.name, &stored});
  }
  return arrays;
}

Shape read_shape(std::string_view where, const std::string& name, const std::string& text) {
  Shape shape;
  std::istringstream stream(text);
  stream.imbue(std::locale::classic());
  char separator = 0;
  for (std::size_t extent = 0; shape.rank() < max_rank && stream >> separator >> extent;)
    shape.push_back(extent);
  if (to_string(shape) != text)
    fail(where, "tensor {}: expected a shape, but the file has {}", in_quotes(name), in_quotes(text));
  return shape;
}

/// Only the file has such a number if the run has taken the wrapper off.
bool is_of_transparent_wrapper(std::string_view name) {
  const std::string_view place = name.substr(0, name.rfind('/'));
  return place.substr(place.rfind('/') + 1).starts_with(kTransparentPrefix);
}

void plan_free_trees(Transfer& transfer, SavedState& saved) {
  Metadata layouts = transfer.state.layouts(transfer.where);  // For format 1, which has none.
  if (layouts.empty()) return;
  for (const auto& [name, layout] : read_object(transfer.where, saved.metadata, kLayoutsKey))
    layouts[name] = layout;
  const Metadata structs = read_object(transfer.where, saved.metadata, kStateKey);
  for (const StatePart& part : transfer.state.parts) {
    for (const PartField& field : part.fields) {
      if (field.tree() == nullptr || !field.holds(FieldRole::any_layout)) continue;
      const std::string name = name_of(part, field);
      LoadedTensors loaded;
      for (auto each = std::ranges::lower_bound(saved.arrays, std::string_view(name), {}, &Source::name);
           each != saved.arrays.end() && each->name.starts_with(name); ++each) {
        if (!is_within(each->name, name)) continue;
        loaded.emplace(each->name, each->load());
        each->taken = true;
      }
      if (!loaded.empty() || structs.contains(name_of(part)))
        transfer.replace(field, assemble_tree(transfer.where, name, layouts.at(name), std::move(loaded)));
    }
  }
}

}  // namespace

SavedState::SavedState(std::string_view where, const Metadata& file_metadata, std::vector<Source> stored)
    : metadata(file_metadata),
      arrays(std::move(stored)),
      zeros_(read_object(where, metadata, kZerosKey)),
      built_(read_object(where, metadata, kHyperparamsKey)) {
  for (const auto& [name, shape] : zeros_) arrays.push_back({name, Zeros{read_shape(where, name, shape)}});
  if (!std::ranges::is_sorted(arrays, {}, &Source::name)) std::ranges::sort(arrays, {}, &Source::name);
  for (const auto& [name, built] : built_) {
    if (Source* array = find(name)) array->built = built;
  }
}

SavedState::SavedState(const Archive& archive)
    : SavedState(archive.where, archive.metadata, state_arrays(archive)) {}

Source* SavedState::find(std::string_view name) {
  const auto found = std::ranges::lower_bound(arrays, name, {}, &Source::name);
  return found != arrays.end() && found->name == name ? &*found : nullptr;
}

StateTensors plan_restore(Transfer& transfer, SavedState& saved) {
  plan_free_trees(transfer, saved);
  StateTensors missing;
  std::set<std::pair<const StatePart*, PathHash>> incomplete;
  for (const StateTensor& tensor : transfer.state.tensors) {
    if (transfer.replaces(*tensor.field)) continue;
    if (Source* source = saved.find(tensor.name)) {
      require_restorable(transfer.where, tensor.name, source->type(tensor.memory.dtype()), tensor.memory,
                         tensor.field);
      transfer.take(tensor, *source);
    } else if (tensor.field->holds(FieldRole::optional)) {
      transfer.clear(tensor);
    } else {
      missing.push_back(&tensor);
      if (tensor.field->tree() != nullptr) incomplete.emplace(tensor.part, tensor.path);
    }
  }
  for (const StateTensor& tensor : transfer.state.tensors) {
    if (tensor.field == tensor.part->leaf_tree() && !incomplete.contains({tensor.part, tensor.path}))
      transfer.take_missed_steps(*tensor.part, tensor.path,
                                 saved.find(missed_steps_name(*tensor.part, tensor.leaf_name())));
  }

  for (const StatePart& part : transfer.state.parts) {
    if (part.state.type->name != kRetired.first) continue;
    if (Source* retired = saved.find(joined_path(name_of(part), kRetired.second))) retired->taken = true;
  }
  for (Source& array : saved.arrays) {
    // A leaf that the model has lost leaves no more behind for having been frozen.
    array.taken =
        array.taken || is_of_transparent_wrapper(array.name) || std::holds_alternative<Zeros>(array.values);
  }
  return missing;
}

bool is_restorable(const LeafType& saved, const TensorView& memory, const PartField* field) {
  const bool was_f16 = field != nullptr && field->holds(FieldRole::mean_square) &&
                       saved.dtype == DType::f16 && memory.dtype() == DType::bf16;
  return saved.shape == memory.shape() &&
         (saved.dtype == memory.dtype() || was_f16 || differ_by_quantizing(saved.dtype, memory.dtype()));
}

void require_restorable(std::string_view where, std::string_view name, const LeafType& saved,
                        const TensorView& memory, const PartField* field) {
  if (is_restorable(saved, memory, field)) return;
  fail(where, "tensor {}: expected {}{}, but the file has {}{}{}", in_quotes(name), to_string(memory.dtype()),
       to_string(memory.shape()), to_string(saved.dtype), to_string(saved.shape),
       saved.shape != memory.shape() ? "; load_shapes gives the shapes of a checkpoint's parameters" : "");
}

}  // namespace optx::detail
