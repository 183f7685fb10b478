// What a manager notes in a checkpoint: its run, and the later checkpoints that the run left behind when it
// went back to an earlier step.
//
// The marks are in the metadata, so they are written in the same atomic step as the checkpoint and are copied
// with it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>

namespace optx::detail {

inline constexpr const char* kRunKey = "optx.run";
inline constexpr const char* kAbandonedKey = "optx.abandoned";

struct AbandonedRecord {
  /// Above that of every other record in the folder. A run that repeats itself bit for bit thus never saves
  /// a file with the identity of an abandoned one.
  std::uint64_t serial = 0;
  /// The identity of each abandoned file, by its step.
  std::map<std::int64_t, std::string> identities{};

  /// "SERIAL STEP:IDENTITY STEP:IDENTITY ...".
  std::string text() const;
};

enum class FileKind : std::uint8_t {
  checkpoint,
  /// A file that ends within its header and holds no tensor, as a kill leaves on a mount without rename.
  stump,
  /// No checkpoint, as far as its header tells.
  other,
  /// The system failed to read it.
  unknown,
};

struct CheckpointMarks {
  FileKind kind = FileKind::other;
  /// The header's checksum, which tells a file from any other of the same step. Empty if it has none.
  std::string identity{};
  /// The checkpoint's run; empty if it names none. A folder's checkpoints without a run count as one run.
  std::string run{};
  AbandonedRecord abandoned{};
  /// The checkpoint has parameters, but none of those that were asked about.
  bool is_of_other_model = false;
};

/// Reads only the start of the header, and so serves for a file whose tensors are cut or damaged too.
/// `params` are tensors' names.
CheckpointMarks read_marks(std::string_view function, const std::filesystem::path& path,
                           const std::set<std::string>& params);

}  // namespace optx::detail
