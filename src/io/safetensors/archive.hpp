// Reading tensors from a safetensors file, or from the shards of an index.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "io/safetensors/format.hpp"

namespace optx::detail {

struct StoredTensor : TensorEntry {
  std::shared_ptr<const InputFile> file;
  std::size_t data_start = 0;
  /// Empty if the file has none.
  std::vector<std::uint64_t> checksums{};

  LeafType type() const { return TensorEntry::type(file->where()); }
  /// Any run of its bytes, unverified.
  void read(std::size_t first, std::size_t count, void* out) const {
    file->read(data_start + offset + first, count, out);
  }
  std::size_t block_bytes(std::size_t block) const {
    return std::min(kBlockBytes, bytes - block * kBlockBytes);
  }
  /// One block, verified if it has a checksum.
  void read_block(std::size_t block, void* out) const;
};

/// Tensors whose headers have been read and checked.
struct Archive {
  using Filter = std::function<bool(const std::string& name)>;

  /// Holds the tensors that `filter` accepts, and opens only their shards.
  Archive(std::string_view function, const std::filesystem::path& path, const Filter& filter = {});

  /// Null if there is none.
  const StoredTensor* find(std::string_view name) const;
  /// The error for a missing one names some that there are.
  const StoredTensor& at(std::string_view name) const;
  [[noreturn]] void refuse_missing(std::string_view name) const;
  std::vector<const StoredTensor*> all() const;
  bool is_checkpoint() const { return metadata.contains(kStateKey); }
  std::string_view format() const { return format_of(metadata); }

  std::string where;
  std::filesystem::path folder;
  /// Sorted by name.
  std::vector<StoredTensor> tensors;
  /// The metadata with its reserved keys, but for the checksums.
  Metadata metadata;
  bool has_checksums = true;
};

/// Checks the checksums of these tensors, on all threads.
void verify_tensors(const std::vector<const StoredTensor*>& tensors);

/// Reads a whole tensor, and verifies it.
Tensor load_tensor(const StoredTensor& stored);

/// A stored tensor, and writable memory of its shape. Another dtype needs Verification::already_done.
struct TensorTransfer {
  const StoredTensor* from;
  TensorView to;
};

enum class Verification : std::uint8_t { while_reading, already_done };

/// Fills the memory, on all threads. On the CPU it allocates nothing after its first write.
void read_tensors(const std::vector<TensorTransfer>& transfers, Verification verification);

void require_checkpoint(const Archive& archive);

}  // namespace optx::detail
