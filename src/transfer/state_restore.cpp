#include "transfer/state_restore.hpp"

#include <algorithm>

#include "io/safetensors/flatten.hpp"
#include "io/safetensors/unflatten.hpp"
#include "optx/wrappers/inject.hpp"
#include "state/dormant.hpp"
#include "support/messages.hpp"
#include "tensor/devices.hpp"
#include "tensor/elements.hpp"

namespace optx::detail {
namespace {

using FieldName = std::pair<std::string_view, std::string_view>;

/// The numbers that states gained with format 2, and those that they have gained since. For a file without
/// one, it is 0.
constexpr FieldName kSinceFormat2[] = {{"MasterWeightsState", "count"},
                                       {"ScaleByBacktrackingLinesearchState", "point"},
                                       {"ScaleByLBFGSState", "skipped"},
                                       {"ScaleByZoomLinesearchState", "point"}};
constexpr FieldName kOptional[] = {{"MultiStepsState", "acc_divisor"}, {"SAMState", "skips_round"}};
/// The numbers that older files have, and that are not restored.
constexpr FieldName kDropped[] = {{"DifferentiallyPrivateAggregateState", "rng_key"}};

bool is_among(const StateTensor& tensor, std::span<const FieldName> fields) {
  return std::ranges::count(fields, FieldName{tensor.part->state.type->name, tensor.field->name}) > 0;
}

/// Only one of a file and a state may have it, if the run takes quantized_state on or off.
bool is_count_of_quantizing(std::string_view name) {
  static const std::string ending = fmt::format("/{}count", kQuantizedPlace);
  return is_within(name, "state") && name.ends_with(ending);
}

/// TensorRef::copy_from would allocate for strided memory.
void copy_by_runs(const TensorView& from, const TensorView& to) {
  if (!from.device().is_cpu() || !to.device().is_cpu()) return writable(to).copy_from(from);
  copy_in_chunks(from, to);
}

}  // namespace

std::int64_t read_missed_steps(std::string_view where, std::string_view name, const Tensor& stored) {
  if (stored.dtype() != DType::i64 || stored.shape().rank() != 0) {
    fail(where, "tensor {}: expected i64[], but the file has {}{}", in_quotes(name),
         to_string(stored.dtype()), to_string(stored.shape()));
  }
  return stored.values<std::int64_t>()[0];
}

std::map<const StatePart*, PendingLedger> pending_ledgers(const FlatState& state) {
  std::map<const StatePart*, PendingLedger> ledgers;
  for (const StatePart& part : state.parts) {
    if (part.ledger() != nullptr && part.leaf_tree() != nullptr)
      ledgers.emplace(&part, PendingLedger{part.ages()});
  }
  return ledgers;
}

void keep_own_count(std::map<const StatePart*, PendingLedger>& ledgers, const StateTensor& tensor) {
  const auto ledger = ledgers.find(tensor.part);
  if (ledger != ledgers.end() && tensor.field->tree() != nullptr) ledger->second.missed.erase(tensor.path);
}

std::vector<std::pair<double*, ChangedHyperparam>> constant_hyperparams(const FlatState& state) {
  std::vector<std::pair<double*, ChangedHyperparam>> found;
  for (const StatePart& part : state.parts) {
    auto* injected = part.as<InjectHyperparamsState>();
    if (injected == nullptr || part.provenance() == nullptr) continue;
    const std::vector<std::string>& constants = part.provenance()->facts.constants;
    for (auto& [name, value] : injected->hyperparams) {
      if (std::count(constants.begin(), constants.end(), name) > 0)
        found.push_back({&value, {name_of(part) + "/hyperparams/" + name, 0, value}});
    }
  }
  return found;
}

bool is_restorable(const LeafType& saved, const TensorView& memory, const PartField* field) {
  const bool was_f16 = field != nullptr && field->holds("mean_square") && saved.dtype == DType::f16 &&
                       memory.dtype() == DType::bf16;
  return saved.shape == memory.shape() &&
         (saved.dtype == memory.dtype() || was_f16 || differ_by_quantizing(saved.dtype, memory.dtype()));
}

bool starts_from_params(const StateTensor& tensor) {
  const Provenance* provenance = tensor.part->provenance();
  return tensor.field->holds("parameters") && (provenance == nullptr || !provenance->facts.starts_from_zero);
}

StateRestore::StateRestore(const StateRef& state, const SavedState& saved) : flat_(saved.where, state) {
  read_free_trees(saved);
  const bool is_first_format = format_of(saved.metadata) == kFirstFormat;
  std::set<std::string_view> dropped_counts;
  std::ranges::copy_if(saved.names, std::inserter(dropped_counts, dropped_counts.end()),
                       is_count_of_quantizing);
  const Metadata zeros = read_object(saved.where, saved.metadata, kZerosKey);
  for (const StateTensor& tensor : flat_.tensors) {
    if (free_trees_.contains(tensor.field->tree())) continue;
    if (const auto shape = zeros.find(tensor.name); shape != zeros.end()) {
      if (shape->second != to_string(tensor.memory.shape())) {
        fail(saved.where, "tensor {}: expected the shape {}, but the file has {}", in_quotes(tensor.name),
             to_string(tensor.memory.shape()), printable(shape->second));
      }
      zeros_.push_back(&tensor);
      continue;
    }
    const bool is_saved = saved.names.contains(tensor.name);
    const bool is_new = (is_first_format && is_among(tensor, kSinceFormat2)) ||
                        (!is_saved && (is_among(tensor, kOptional) || is_count_of_quantizing(tensor.name)));
    (is_new ? zeros_ : tensors_).push_back(&tensor);
    if (!is_saved) missing_.push_back(&tensor);
    dropped_counts.erase(tensor.name);
  }
  read_.merge(dropped_counts);
  for (const StatePart& part : flat_.parts) {
    for (const auto& [type, field] : kDropped) {
      if (part.state.type->name != type) continue;
      const auto name = saved.names.find(fmt::format("{}/{}", name_of(part), field));
      if (name != saved.names.end()) read_.insert(*name);
    }
  }
  read_ledgers(saved);
  constants_ = constant_hyperparams(flat_);
  changed_.reserve(constants_.size());
}

void StateRestore::read_free_trees(const SavedState& saved) {
  if (flat_.layouts.empty()) return;
  const Metadata structs = read_object(saved.where, saved.metadata, kStateKey);
  Metadata layouts = read_object(saved.where, saved.metadata, kLayoutsKey);
  layouts.insert(flat_.layouts.begin(), flat_.layouts.end());  // For format 1, which has none.
  for (const StatePart& part : flat_.parts) {
    for (const PartField& field : part.fields) {
      const std::string name = name_of(part, field);
      if (!flat_.layouts.contains(name)) continue;
      LoadedTensors loaded;
      for (auto each = saved.names.lower_bound(name); each != saved.names.end() && each->starts_with(name);
           ++each) {
        if (is_within(*each, name)) loaded.emplace(*read_.insert(*each).first, saved.load(*each));
      }
      if (!loaded.empty() || structs.contains(name_of(part)))
        free_trees_.emplace(field.tree(),
                            assemble_tree(saved.where, name, layouts.at(name), std::move(loaded)));
    }
  }
}

void StateRestore::read_ledgers(const SavedState& saved) {
  ledgers_ = pending_ledgers(flat_);
  for (const StateTensor& tensor : flat_.tensors) {
    if (!ledgers_.contains(tensor.part) || tensor.field != tensor.part->leaf_tree()) continue;
    std::int64_t& missed = ledgers_.at(tensor.part).missed[tensor.path];
    const auto name = saved.names.find(tensor.missed_steps_name());
    if (name != saved.names.end())
      missed = read_missed_steps(saved.where, *read_.insert(*name).first, saved.load(*name));
  }
  for (const StateTensor* tensor : missing_) keep_own_count(ledgers_, *tensor);
  for (auto& [part, ledger] : ledgers_) cover_leaves(ledger.covered = *part->ledger(), part->leaves());
}

std::vector<ChangedHyperparam> StateRestore::finish(const std::unordered_map<PathHash, TensorView>& params,
                                                    bool keep_hyperparams) {
  for (const StateTensor* tensor : zeros_) {
    if (!tensor->memory.device().is_cpu() || !is_all_zero(tensor->memory)) fill_with_zeros(tensor->memory);
  }
  for (const StateTensor& tensor : flat_.tensors) release_if_dormant(tensor.memory);
  for (const StateTensor* tensor : missing_) {
    const auto param = params.find(tensor->path);
    if (param != params.end() && param->second.shape() == tensor->memory.shape() &&
        starts_from_params(*tensor))
      copy_by_runs(param->second, tensor->memory);
  }
  for (auto& [tree, stored] : free_trees_) *tree = std::move(stored);
  for (auto& [part, ledger] : ledgers_) {
    *part->ledger() = std::move(ledger.covered);
    part->set_covered_ages(ledger.ages, ledger.missed);
  }

  for (auto& [value, constant] : constants_) {
    constant.saved = *value;
    if (keep_hyperparams) *value = constant.given;
    if (constant.saved != constant.given) changed_.push_back(std::move(constant));
  }
  return std::move(changed_);
}

}  // namespace optx::detail
