#include "optx/detail/labelled_state.hpp"

#include <algorithm>
#include <charconv>

#include "io/format.hpp"
#include "io/messages.hpp"
#include "io/state_restore.hpp"

namespace optx::detail {
namespace {

constexpr std::string_view kLoad = "libtorch::Optimizer::load";
constexpr std::string_view kPrefix = "state/";

std::string label_of(const StateTensor& tensor) {
  const bool is_root_of_tree =
      tensor.field->tree() != nullptr && tensor.field->tree()->kind() == TreeKind::tensor;
  return fmt::format("'{}{}' of {} as {}{}", tensor.name.substr(kPrefix.size()), is_root_of_tree ? "/" : "",
                     tensor.part->state.type->name, to_string(tensor.memory.dtype()),
                     to_string(tensor.memory.shape()));
}

/// The tensor's name, as a checkpoint has it.
std::string name_in(const std::string& label) {
  const std::size_t end = label.rfind("' of ");
  std::string name =
      std::string(kPrefix) + (end == std::string::npos || end == 0 ? label : label.substr(1, end - 1));
  if (name.ends_with('/')) name.pop_back();
  return name;
}

/// For the arrays whose dtype and shape the state does not dictate.
Tensor read_array(const std::string& label, std::span<const char> bytes) {
  const std::size_t as = label.rfind(" as ");
  const std::string_view type = std::string_view(label).substr(as == std::string::npos ? 0 : as + 4);
  const std::size_t open = std::min(type.find('['), type.size());
  Shape shape;
  for (const char* next = type.data() + open; next < type.data() + type.size(); ++next) {
    std::size_t extent = 0;
    const auto [end, error] = std::from_chars(next, type.data() + type.size(), extent);
    if (error != std::errc()) continue;
    shape.push_back(extent);
    next = end - 1;
  }
  for (int number = 0; number <= static_cast<int>(DType::c64); ++number) {
    const auto dtype = static_cast<DType>(number);
    if (to_string(dtype) == type.substr(0, open) && shape.count() * size_of(dtype) == bytes.size())
      return Tensor(TensorView(bytes.data(), dtype, shape));
  }
  fail(kLoad, "the archive's {} bytes do not fit their label, {}", bytes.size(), in_quotes(label));
}

}  // namespace

Metadata save_labelled(const StateView& state,
                       FunctionRef<void(const std::string&, std::span<const char>)> store) {
  constexpr std::string_view kSave = "libtorch::Optimizer::save";
  const FlatState flat(kSave, state);
  for (const std::vector<StateTensor>& tensors : {flat.tensors, flat.missed_steps()}) {
    for (const StateTensor& each : tensors)
      store(label_of(each), {static_cast<const char*>(each.memory.data()), each.memory.bytes()});
  }
  return flat.metadata(kSave);
}

std::vector<ChangedHyperparam> load_labelled(const StateRef& state, const Metadata& metadata,
                                             const std::map<std::string, std::span<const char>>& arrays) {
  if (const std::string_view format = format_of(metadata);
      format != kFirstFormat && format != kCheckpointFormat)
    fail(kLoad, "the archive has format version {}: it needs a newer optx", in_quotes(format));
  require_same_rules(kLoad, metadata, state);  // The labels tell the structs.
  std::map<std::string, const std::string*, std::less<>> labels;
  for (const auto& entry : arrays) labels.emplace(name_in(entry.first), &entry.first);
  SavedState saved{kLoad, metadata, {}, [&](std::string_view name) {
                     const std::string& label = *labels.find(name)->second;
                     return read_array(label, arrays.at(label));
                   }};
  for (const auto& entry : labels) saved.names.insert(entry.first);
  StateRestore restore(state, saved);

  auto unused = arrays;
  std::vector<std::pair<TensorView, std::span<const char>>> copies;
  for (const StateTensor* tensor : restore.tensors()) {
    const std::string label = label_of(*tensor);
    const auto found = unused.extract(label);
    if (!found || found.mapped().size() != tensor->memory.bytes())
      fail(kLoad, "the archive lacks {}", printable(label));
    copies.emplace_back(tensor->memory, found.mapped());
  }
  for (const auto& entry : unused) {
    if (!restore.has_read(name_in(entry.first)))
      fail(kLoad, "the archive has {}, which the state lacks", printable(entry.first));
  }
  for (const auto& [memory, bytes] : copies)
    std::copy(bytes.begin(), bytes.end(), static_cast<char*>(const_cast<void*>(memory.data())));
  return restore.finish({}, false);
}

}  // namespace optx::detail
