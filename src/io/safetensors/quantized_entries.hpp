// Safetensors has no dtype for 8-bit state. A file holds such a tensor's bytes as a vector of U8, and its
// dtype and shape in the metadata.
#pragma once

#include "io/safetensors/header.hpp"

namespace optx::detail {

/// Before a header is written.
void disguise_quantized(std::string_view where, std::vector<TensorEntry>& tensors, Metadata& metadata);
/// The reverse, once the header's checksum has been checked.
void recognise_quantized(std::string_view where, FileHeader& header);

}  // namespace optx::detail
