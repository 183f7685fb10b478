// How a checkpoint records the later ones that its run left behind when it went back to an earlier step.
//
// The record is in the metadata, so it is written in the same atomic step as the checkpoint and is copied
// with it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>

namespace optx::detail {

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

struct CheckpointMarks {
  /// The header's checksum, which tells a file from any other of the same step. Empty if it has none.
  std::string identity{};
  AbandonedRecord abandoned{};
};

/// Reads only the metadata, and so serves for a file whose tensors are cut or damaged too.
CheckpointMarks read_marks(std::string_view function, const std::filesystem::path& path);

}  // namespace optx::detail
