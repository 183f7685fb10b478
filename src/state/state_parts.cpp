#include "state/state_parts.hpp"

#include <algorithm>

#include "optx/tree_math.hpp"
#include "optx/wrappers/quantized_state.hpp"
#include "tensor/devices.hpp"

namespace optx::detail {
namespace {

void add_parts(std::vector<StatePart>& parts, StatePart part) {
  const std::size_t index = parts.size();
  std::string_view list = part.state.type->field_list;
  const std::string place = part.place;
  // What it wraps keeps its names, so that a run can take the wrapper on or off.
  const bool steps_aside = part.as<QuantizedState>() != nullptr;
  if (steps_aside && part.parent && parts[*part.parent].as<QuantizedState>() != nullptr)
    part.place = parts[*part.parent].place;  // One directly within another needs a place of its own.
  if (steps_aside) part.place += kQuantizedPlace;
  parts.push_back(std::move(part));
  for (const auto& [name, field] : fields_of(parts[index].state)) {
    const std::string_view listed = list.substr(0, list.find(','));
    take_field_name(list);
    if (const auto* inner = std::get_if<ErasedState>(&field)) {
      const bool other_shapes =
          parts[index].has_other_shapes || PartField{name, field, listed}.holds("other_shapes");
      add_parts(parts, {*inner, steps_aside ? place : place + name + "/", index, name, other_shapes});
    } else {
      parts[index].fields.push_back({name, field, listed});
    }
  }
}

std::int64_t count_of(const StatePart& part) {
  const std::int64_t* count = part.counter("step_count");
  return count != nullptr ? *count : 0;
}

}  // namespace

bool PartField::holds(std::string_view marker) const {
  for (std::size_t open = listed.find('('); open != std::string_view::npos;
       open = listed.find('(', open + 1)) {
    std::string_view word = listed.substr(0, open);
    word = word.substr(0, word.find_last_not_of(' ') + 1);
    if (word.substr(word.find_last_of(":( ") + 1) == marker) return true;
  }
  return false;
}

Tree* PartField::tree() const {
  if (const auto* mirrored = std::get_if<Mirrored>(&field)) return mirrored->tree;
  const auto* other = std::get_if<Unmirrored>(&field);
  return other != nullptr ? other->tree : nullptr;
}

std::int64_t* StatePart::counter(std::string_view marker) const {
  for (const PartField& each : fields) {
    const auto* scalar = std::get_if<Scalar>(&each.field);
    if (scalar != nullptr && scalar->dtype == DType::i64 && each.holds(marker))
      return static_cast<std::int64_t*>(scalar->data);
  }
  return nullptr;
}

const PartField* StatePart::leaf_tree() const {
  const auto found = std::find_if(fields.begin(), fields.end(), [](const PartField& each) {
    return each.tree() != nullptr && !each.holds("any_layout");
  });
  return found != fields.end() ? &*found : nullptr;
}

std::vector<PathHash> StatePart::leaves() const {
  const PartField* field = leaf_tree();
  if (field == nullptr) return {};
  std::vector<PathHash> found;
  for_each_tensor(*field->tree(), [&](const Path& path, const TensorView&) { found.push_back(path.hash); });
  return found;
}

LeafAges StatePart::ages() const {
  if (ledger() == nullptr) return {};
  LeafAges ages = missed_by_leaf(*ledger());
  const std::int64_t count = count_of(*this);
  for (const PathHash leaf : leaves()) ages[leaf] = steps_between(count, ages[leaf]);
  return ages;
}

void StatePart::set_ages(const LeafAges& ages,
                         const std::unordered_map<PathHash, std::int64_t>& missed) const {
  if (ledger() == nullptr || leaf_tree() == nullptr) return;
  cover_leaves(*ledger(), leaves());
  set_covered_ages(ages, missed);
}

void StatePart::set_covered_ages(const LeafAges& ages,
                                 const std::unordered_map<PathHash, std::int64_t>& missed) const {
  const std::int64_t count = count_of(*this);
  for (std::size_t i = 0; i < ledger()->missed.size(); ++i) {
    const PathHash leaf = provenance()->leaves[i];
    ledger()->missed[i] = missed.contains(leaf) ? missed.at(leaf) : steps_between(count, ages.at(leaf));
  }
}

std::vector<StatePart> parts_of(ErasedState state) {
  std::vector<StatePart> parts;
  add_parts(parts, {state, "", std::nullopt, ""});
  return parts;
}

void move_state(ErasedState state, Device device) {
  for (const StatePart& part : parts_of(state)) {
    for (const PartField& field : part.fields) {
      Tree* const tree = field.tree();
      if (tree == nullptr) continue;
      const bool keeps_books = !device.is_cpu() && !std::holds_alternative<Mirrored>(field.field);
      bool moves = false;
      for_each_tensor(*tree, [&](const Path&, const TensorView& tensor) {
        moves = moves || (tensor.device() != device && !(keeps_books && is_bookkeeping(tensor)));
      });
      if (moves) *tree = to(*tree, device);
    }
  }
}

}  // namespace optx::detail
