#include "io/safetensors/writer.hpp"

#include <algorithm>

#include "io/replace.hpp"
#include "support/messages.hpp"
#include "tensor/elements.hpp"
#include "tensor/memory.hpp"

namespace optx::detail {

std::vector<FilePiece> file_pieces(const std::vector<TensorEntry>& tensors) {
  std::vector<FilePiece> pieces;
  for (const std::size_t i : file_order(tensors)) {
    for (std::size_t offset = 0; offset < tensors[i].bytes; offset += kBlockBytes)
      pieces.push_back({i, offset, std::min(kBlockBytes, tensors[i].bytes - offset)});
  }
  return pieces;
}

const void* piece_of(const TensorView& tensor, const FilePiece& piece, void* buffer) {
  if (tensor.is_contiguous()) return static_cast<const char*>(tensor.data()) + piece.offset;
  const std::size_t width = size_of(tensor.dtype());
  gather(tensor, piece.offset / width, piece.bytes / width, buffer);
  return buffer;
}

void write_safetensors(std::string_view function, const std::filesystem::path& path,
                       std::vector<TensorEntry> tensors, Metadata metadata, bool with_checksums,
                       PieceSource source) {
  const std::string where = in_file(function, path);
  disguise_quantized(where, tensors, metadata);
  // Before anything that grows with the tensors is made.
  constexpr std::size_t kMostBytes = kMaxHeaderBytes / 16 * kBlockBytes;
  std::size_t end = 0;
  Checksums checksums(tensors.size());
  for (const std::size_t i : file_order(tensors)) {
    tensors[i].offset = std::exchange(end, end + tensors[i].bytes);
    if (end > kMostBytes) fail(where, "expected at most {} bytes of tensors, got {}", kMostBytes, end);
    checksums[i].resize(blocks_in(tensors[i].bytes));
  }
  const auto header = [&] {
    if (with_checksums) add_checksums(tensors, checksums, metadata);
    return format_header(where, tensors, metadata);
  };
  // Checksums have a fixed width, so the header has its final size before they are known.
  std::string start = header();

  const std::shared_ptr<void> buffer = allocate(kBlockBytes);
  const std::vector<FilePiece> pieces = file_pieces(tensors);
  const auto read_and_sum = [&](const FilePiece& piece) {
    const void* data = source(piece, buffer.get());
    if (with_checksums) checksums[piece.tensor][piece.offset / kBlockBytes] = checksum(data, piece.bytes);
    return data;
  };
  replace_file(function, path, [&](OutputFile& file) {
    if (file.order() == OutputFile::Order::any) {
      for (const FilePiece& piece : pieces)
        file.write(start.size() + tensors[piece.tensor].offset + piece.offset, piece.bytes,
                   read_and_sum(piece));
      if (with_checksums) start = header();
      return file.write(0, start.size(), start.data());
    }
    // The header goes first, so its checksums need a pass of their own.
    if (with_checksums) {
      for (const FilePiece& piece : pieces) read_and_sum(piece);
      start = header();
    }
    file.append(start);
    for (const FilePiece& piece : pieces)
      file.append({static_cast<const char*>(source(piece, buffer.get())), piece.bytes});
  });
}

}  // namespace optx::detail
