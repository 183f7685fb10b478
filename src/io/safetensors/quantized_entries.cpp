#include "io/safetensors/quantized_entries.hpp"

#include <algorithm>

#include "io/safetensors/format.hpp"
#include "io/safetensors/type_text.hpp"
#include "support/messages.hpp"

namespace optx::detail {

void disguise_quantized(std::string_view where, std::vector<TensorEntry>& tensors, Metadata& metadata) {
  Metadata types;
  for (TensorEntry& tensor : tensors) {
    if (!is_quantized(tensor.known_dtype().value_or(DType::u8))) continue;
    types.emplace(tensor.name, tensor.dtype + tensor.shape_text());
    tensor = TensorEntry::of(tensor.name, DType::u8, {tensor.bytes});
  }
  if (types.empty()) return;
  metadata[kQuantizedKey] = json_object(where, types);
  metadata[kFormatKey] = kCheckpointFormat;  // A reader of the first would take the codes for values.
}

void recognise_quantized(std::string_view where, FileHeader& header) {
  for (const auto& [name, text] : read_object(where, header.metadata, kQuantizedKey)) {
    const auto tensor = std::ranges::lower_bound(header.tensors, name, {}, &TensorEntry::name);
    const bool has_bytes =
        tensor != header.tensors.end() && tensor->name == name && tensor->known_dtype() == DType::u8;
    const std::optional<LeafType> type = has_bytes ? type_with_bytes(text, tensor->bytes) : std::nullopt;
    if (!type || !is_quantized(type->dtype))
      fail_damaged(where, "expected tensor {} to hold the bytes of 8-bit state, as {}", in_quotes(name),
                   in_quotes(text));
    tensor->dtype = to_string(type->dtype);
    tensor->shape.assign(type->shape.begin(), type->shape.end());
  }
  header.metadata.erase(kQuantizedKey);
}

}  // namespace optx::detail
