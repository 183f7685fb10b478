#include "transfer/labelled_state.hpp"

#include <algorithm>

#include "compose/restore_advice.hpp"
#include "io/safetensors/format.hpp"
#include "io/safetensors/type_text.hpp"
#include "support/messages.hpp"
#include "tensor/devices.hpp"
#include "tensor/elements.hpp"
#include "transfer/saved_state.hpp"

namespace optx::detail {
namespace {

constexpr std::string_view kLoad = "libtorch::Optimizer::load";

std::string label_of(const StateTensor& tensor, DType dtype) {
  const bool is_root_of_tree =
      tensor.field->tree() != nullptr && tensor.field->tree()->kind() == TreeKind::tensor;
  return fmt::format("'{}{}' of {} as {}{}", tensor.name.substr(kStatePrefix.size()),
                     is_root_of_tree ? "/" : "", tensor.part->state.type->name, to_string(dtype),
                     to_string(tensor.memory.shape()));
}

/// The tensor's name, as a checkpoint has it.
std::string name_in(const std::string& label) {
  const std::size_t end = label.rfind("' of ");
  std::string name =
      std::string(kStatePrefix) + (end == std::string::npos || end == 0 ? label : label.substr(1, end - 1));
  if (name.ends_with('/')) name.pop_back();
  return name;
}

TensorView view_of(const std::string& label, std::span<const char> bytes) {
  const std::size_t as = label.rfind(" as ");
  const auto type =
      type_with_bytes(std::string_view(label).substr(as == std::string::npos ? 0 : as + 4), bytes.size());
  if (!type) fail(kLoad, "the archive's {} bytes do not fit their label, {}", bytes.size(), in_quotes(label));
  return {bytes.data(), type->dtype, type->shape};
}

}  // namespace

Metadata save_labelled(const StateView& state,
                       FunctionRef<void(const std::string&, std::span<const char>)> store) {
  constexpr std::string_view kSave = "libtorch::Optimizer::save";
  const FlatState flat(state);
  const auto [tensors, metadata] = flat.stored(kSave, Savers::one_process);
  for (const StateTensor& each : tensors) {
    Tensor fetched;
    const TensorView& memory =
        each.memory.device().is_cpu() ? each.memory : (fetched = copy_on(Device::cpu(), each.memory)).view();
    store(label_of(each, memory.dtype()), {static_cast<const char*>(memory.data()), memory.bytes()});
  }
  return metadata;
}

std::vector<ChangedHyperparam> load_labelled(const StateRef& state, const Metadata& metadata,
                                             const std::map<std::string, std::span<const char>>& arrays) {
  if (const std::string_view format = format_of(metadata);
      format != kFirstFormat && format != kCheckpointFormat)
    fail(kLoad, "the archive has format version {}: it needs a newer optx", in_quotes(format));
  require_same_rules(kLoad, metadata, state);  // The labels tell the structs.
  std::map<std::string, const std::string*, std::less<>> labels;
  for (const auto& entry : arrays) {
    if (!labels.emplace(name_in(entry.first), &entry.first).second)
      fail(kLoad, "the archive has {}, which the state lacks", printable(entry.first));
  }
  std::vector<Source> stored;
  stored.reserve(labels.size());
  for (const auto& [name, label] : labels) stored.push_back({name, view_of(*label, arrays.at(*label))});
  SavedState saved(kLoad, metadata, std::move(stored));
  Transfer transfer(std::string(kLoad), state);
  const auto refuse_missing = [&](const StateTensor& tensor) {
    fail(kLoad, "the archive lacks {}{}", printable(label_of(tensor, tensor.memory.dtype())),
         restore_advice(state));
  };
  for (const StateTensor& tensor : transfer.state.tensors) {
    const auto label = labels.find(tensor.name);
    if (label == labels.end() || tensor.field->holds(FieldRole::any_layout)) continue;
    if (*label->second != label_of(tensor, saved.find(tensor.name)->type().dtype)) refuse_missing(tensor);
  }
  for (const StateTensor* missing : plan_restore(transfer, saved)) refuse_missing(*missing);
  for (const Source& array : saved.arrays) {
    if (!array.taken)
      fail(kLoad, "the archive has {}, which the state lacks", printable(*labels.find(array.name)->second));
  }
  TransferReport report = transfer.prepare(saved.arrays);
  transfer.commit();
  return std::move(report.changed_hyperparams);
}

}  // namespace optx::detail
