#include "io/abandoned.hpp"

#include <algorithm>
#include <sstream>

#include "io/format.hpp"
#include "io/json.hpp"
#include "io/messages.hpp"

namespace optx::detail {
namespace {

AbandonedRecord parse_record(std::string_view text) {
  std::istringstream words{std::string(text)};
  words.imbue(std::locale::classic());
  AbandonedRecord record;
  words >> record.serial;
  std::int64_t step = 0;
  char colon = 0;
  for (std::string identity; words >> step >> colon >> identity;) record.identities[step] = identity;
  return record;
}

/// As much of the header as the file has.
std::string header_text(const InputFile& file) {
  std::uint64_t length = 0;
  if (file.size() < sizeof(length)) return "";
  file.read(0, sizeof(length), &length);
  if (length > kMaxHeaderBytes) return "";
  std::string text(std::min<std::size_t>(length, file.size() - sizeof(length)), '\0');
  file.read(sizeof(length), text.size(), text.data());
  return text;
}

}  // namespace

std::string AbandonedRecord::text() const {
  std::string result = std::to_string(serial);
  for (const auto& [step, identity] : identities) result += fmt::format(" {}:{}", step, identity);
  return result;
}

CheckpointMarks read_marks(std::string_view function, const std::filesystem::path& path) {
  struct PastMetadata {};
  const InputFile file(function, path);
  CheckpointMarks marks;
  try {
    scan_json(file.where(), header_text(file), [&](JsonPath at, const JsonValue& value) {
      if (at.size() == 1 && !marks.identity.empty()) throw PastMetadata();
      if (at.size() != 2 || at[0].key != "__metadata__") return;
      if (at[1].key == kHeaderChecksumKey) marks.identity = value.text;
      if (at[1].key == kAbandonedKey) marks.abandoned = parse_record(value.text);
    });
  } catch (const PastMetadata&) {
    return marks;
  } catch (const DamagedFileError&) {
    return marks;  // What came before the damage still holds.
  }
  return marks;
}

}  // namespace optx::detail
