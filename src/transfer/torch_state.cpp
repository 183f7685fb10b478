#include "optx/torch_state.hpp"

#include <algorithm>
#include <cmath>
#include <list>
#include <set>

#include "compose/rates.hpp"
#include "io/safetensors/archive.hpp"
#include "io/safetensors/flatten.hpp"
#include "state/dormant.hpp"
#include "support/messages.hpp"
#include "tensor/elements.hpp"
#include "transfer/flat_state.hpp"

namespace optx {

using namespace detail;

namespace {

/// PyTorch's key for a field, or nothing.
std::string_view key_of(const StatePart& part, const PartField& field) {
  struct Entry {
    std::string_view state, field, key;
  };
  constexpr Entry kKeys[] = {
      {"ScaleByAdamState", "mu", "exp_avg"},       {"ScaleByAdamState", "nu", "exp_avg_sq"},
      {"TraceState", "trace", "momentum_buffer"},  {"ScaleByRmsState", "nu", "square_avg"},
      {"ScaleByRStdDevState", "mu", "grad_avg"},   {"ScaleByRStdDevState", "nu", "square_avg"},
      {"ScaleByRssState", "sum_of_squares", "sum"}};
  const std::string_view rule = part.provenance() != nullptr ? part.provenance()->facts.rule : "";
  for (const Entry& entry : kKeys) {
    if (entry.state == part.state.type->name && entry.field == field.name && (rule.empty() || rule == "adam"))
      return entry.key;
  }
  return {};
}

/// A tensor of the state that PyTorch has too.
struct Moment {
  std::string param;
  std::string_view key;
  const StatePart* part;
  PathHash leaf;
  TensorView memory;
  /// Ours over PyTorch's.
  double factor;

  std::string name() const { return fmt::format("{}.{}", param, key); }
  std::string step_name() const { return param + ".step"; }
};

class Moments {
 public:
  Moments(std::string where, const GradientTransformation& tx, const TreeView& params, const StateView& state)
      : parts(parts_of(erased_state(state))),
        rates(rate_stages(where, tx, params, state)),
        where_(std::move(where)) {
    for (const RateStage& stage : rates) {
      for (const PathHash leaf : stage.leaves) rate_of_.emplace(leaf, &stage);
    }
    for (const StatePart& part : parts) {
      for (const PartField& field : part.fields) add(part, field);
    }
  }

  const std::vector<StatePart> parts;
  const std::vector<RateStage> rates;
  std::vector<Moment> all;
  /// The first moment that PyTorch has no place for and that is not zero.
  std::optional<std::string> foreign;

 private:
  void add(const StatePart& part, const PartField& field) {
    if (field.tree() == nullptr || !(field.holds("mean") || field.holds("mean_square"))) return;
    if (part.provenance() != nullptr && part.provenance()->sharded)
      fail(where_, "expected the whole state in one process, got a shard; restore a checkpoint of it first");
    std::unordered_map<PathHash, Units> inputs;
    for (std::size_t i = 0; part.provenance() != nullptr && i < part.provenance()->leaves.size(); ++i)
      inputs.emplace(part.provenance()->leaves[i], part.provenance()->inputs[i]);
    const std::string_view key = key_of(part, field);
    for_each_tensor(*field.tree(), [&](const Path& path, const TensorView& memory) {
      if (key.empty()) {
        if (!foreign && !is_all_zero(memory))
          foreign = fmt::format("{} of {}", in_quotes(name_of(part, field)), part.state.type->name);
        return;
      }
      Moment moment{path.depth == 0 ? kRootLeafName : path.text(), key, &part, path.hash, memory, 1};
      std::ranges::replace(moment.param, '/', '.');
      if (inputs[path.hash].negated) moment.factor = -rate_before(moment, inputs[path.hash]);
      if (!names_.insert(moment.name()).second)
        fail(where_, "expected one tensor of the state to be PyTorch's {}, got two",
             in_quotes(moment.name()));
      all.push_back(std::move(moment));
    });
  }

  /// optax's rmsprop keeps its momentum after the rate, and PyTorch before it.
  double rate_before(const Moment& moment, const Units& input) const {
    const auto stage = rate_of_.find(moment.leaf);
    if (moment.key == "momentum_buffer" && input.scaled && stage != rate_of_.end() &&
        stage->second->is_constant) {
      const double rate = stage->second->changed_rate();
      if (rate != 0) return rate;
    }
    fail(where_,
         "expected {} to be kept before the rate, as PyTorch keeps it, or after a constant one; for RMSprop, "
         "use chain(scale_by_rms(...), sgd(rate, {{.momentum = ...}}))",
         in_quotes(moment.name()));
  }

  std::string where_;
  std::unordered_map<PathHash, const RateStage*> rate_of_;
  std::set<std::string> names_;
};

Tensor scaled(const TensorView& values, double factor) {
  Tree wide = Tensor(values, arithmetic_dtype(values.dtype()));
  if (factor != 1) wide = scale(wide, factor);
  return std::move(wide.tensor());
}

std::int64_t read_step(const Archive& archive, const StoredTensor& stored) {
  const Tensor step = load_tensor(stored);
  const double value = step.size() == 1 && is_numeric(step.dtype()) ? step.item() : NAN;
  if (value >= 0 && value <= 0x1p53 && value == std::floor(value)) return static_cast<std::int64_t>(value);
  fail(archive.where, "tensor {}: expected a count of steps, got {}", in_quotes(stored.name),
       step.size() == 1 ? fmt::format("{}", value) : stored.dtype_text() + stored.shape_text());
}

void read_moment(const Archive& archive, const Moment& moment) {
  const StoredTensor& stored = archive.at(moment.name());
  const LeafType type = stored.type();
  if (!is_float(type.dtype) || type.shape != moment.memory.shape()) {
    fail(archive.where, "tensor {}: expected floats of shape {}, but the file has {}{}",
         in_quotes(stored.name), to_string(moment.memory.shape()), to_string(type.dtype),
         to_string(type.shape));
  }
  writable(moment.memory).copy_from(scaled(load_tensor(stored), moment.factor));
}

}  // namespace

void save_torch_state(const std::filesystem::path& path, const GradientTransformation& tx,
                      const TreeView& params, const StateView& state) {
  constexpr std::string_view kName = "save_torch_state";
  const std::string where = in_file(kName, path);
  const Moments moments(where, tx, params, state);
  if (moments.foreign)
    fail(where, "expected the state of Adam, SGD, RMSprop or Adagrad between two updates, got {}",
         *moments.foreign);

  std::int64_t steps = 0;
  std::map<const StatePart*, LeafAges> ages;
  for (const StatePart& part : moments.parts) {
    if (const std::int64_t* count = part.counter("schedule_step")) steps = std::max(steps, *count);
    if (part.counter("step_count") != nullptr) ages[&part] = part.ages();
  }
  std::map<std::string, TreeView> tensors;
  std::list<Tensor> converted;
  for (const Moment& moment : moments.all) {
    const bool is_counted = ages.contains(moment.part);
    const std::int64_t own = is_counted ? ages[moment.part][moment.leaf] : steps;
    // PyTorch makes a parameter's state on its first step, except in Adagrad.
    if (moment.key != "sum" &&
        (is_counted ? own <= 0 : is_all_zero(moment.memory) && !tensors.contains(moment.step_name())))
      continue;
    const bool is_plain = moment.factor == 1 && !is_quantized(moment.memory.dtype());
    tensors[moment.name()] =
        is_plain ? moment.memory : converted.emplace_back(scaled(moment.memory, 1 / moment.factor));
    if (moment.key != "momentum_buffer")
      tensors[moment.step_name()] = converted.emplace_back(static_cast<float>(own)).view();
  }
  std::vector<TreeView::Entry> entries;
  entries.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) entries.push_back({name, tensor});
  write_contents(kName, path, tree_contents(where, TreeView::dict(entries), {}), false);
}

State load_torch_state(const std::filesystem::path& path, const GradientTransformation& tx,
                       const TreeView& params, const LoadTorchStateOptions& options) {
  constexpr std::string_view kName = "load_torch_state";
  Arguments(kName).at_least("steps", options.steps.value_or(0), 0);
  const Archive archive(kName, path);
  State state = tx.init(params);
  const Moments moments(archive.where, tx, params, state);

  std::set<std::string> started;
  std::set<std::string> known;
  for (const Moment& moment : moments.all) {
    if (archive.find(moment.name()) != nullptr || archive.find(moment.step_name()) != nullptr)
      started.insert(moment.param);
    known.insert({moment.name(), moment.step_name()});
  }
  for (const StoredTensor& stored : archive.tensors) {
    if (known.contains(stored.name)) continue;
    fail(archive.where, "tensor {} has no place in the state; expected names such as {}",
         in_quotes(stored.name), known.empty() ? "none" : in_quotes(std::vector(known.begin(), known.end())));
  }

  std::optional<std::int64_t> most;
  std::map<const StatePart*, LeafAges> ages;
  for (const Moment& moment : moments.all) {
    const bool is_counted = moment.part->counter("step_count") != nullptr;
    if (is_counted) ages[moment.part][moment.leaf] = 0;
    if (!started.contains(moment.param)) continue;
    read_moment(archive, moment);
    if (moment.key == "momentum_buffer") continue;
    const std::int64_t own = read_step(archive, archive.at(moment.step_name()));
    most = std::max(most.value_or(0), own);
    if (is_counted) ages[moment.part][moment.leaf] = own;
  }
  if (!options.steps && !most && !std::ranges::all_of(moments.rates, &RateStage::is_constant))
    fail(archive.where,
         "the file has no count of steps, which a scheduled rate needs; give the option steps");

  const std::int64_t steps = options.steps.value_or(most.value_or(0));
  for (const StatePart& part : moments.parts) {
    if (std::int64_t* count = part.counter("schedule_step")) *count = steps;
    if (!ages.contains(&part)) continue;
    *part.counter("step_count") = std::max(steps, most.value_or(0));
    part.set_ages(ages.at(&part));
  }
  return state;
}

}  // namespace optx
