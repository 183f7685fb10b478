// Writing a safetensors file piece by piece, with no copy of its tensors in memory.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string_view>
#include <vector>

#include "io/safetensors/format.hpp"

namespace optx::detail {

/// At most kBlockBytes of one tensor's row-major bytes, and a whole number of its values.
struct FilePiece {
  /// The tensor's position in the list that is being written.
  std::size_t tensor;
  std::size_t offset;
  std::size_t bytes;
};

/// Returns the piece's bytes: where they already lie, or `buffer` once it has filled that.
using PieceSource = FunctionRef<const void*(const FilePiece& piece, void* buffer)>;

/// The pieces that write_safetensors asks for, in its order.
std::vector<FilePiece> file_pieces(const std::vector<TensorEntry>& tensors);

/// The PieceSource of a tensor in memory, whatever its strides.
const void* piece_of(const TensorView& tensor, const FilePiece& piece, void* buffer);

/// Replaces `path` atomically and durably. The tensors' names must differ; their offsets are ignored.
/// `source` is called on this thread, and an exception from it leaves `path` as it was. On a mount without
/// rename or without writes out of order it is asked for the pieces more than once, and must give the same
/// bytes.
void write_safetensors(std::string_view function, const std::filesystem::path& path,
                       std::vector<TensorEntry> tensors, Metadata metadata, bool with_checksums,
                       PieceSource source);

}  // namespace optx::detail
