#include "checkpoint/marks.hpp"

#include <algorithm>
#include <sstream>

#include "io/json.hpp"
#include "io/safetensors/flatten.hpp"
#include "io/safetensors/format.hpp"
#include "support/messages.hpp"

namespace optx::detail {
namespace {

AbandonedRecord parse_record(std::string_view text) {
  std::istringstream words{std::string(text)};
  words.exceptions(std::ios::badbit);  // Or a failed allocation would pass for the end of the record.
  words.imbue(std::locale::classic());
  AbandonedRecord record;
  words >> record.serial;
  std::int64_t step = 0;
  char colon = 0;
  for (std::string identity; words >> step >> colon >> identity;) record.identities[step] = identity;
  return record;
}

struct HeaderText {
  /// The header, as far as the file has it.
  std::string text;
  bool is_cut;
};

HeaderText header_text(const InputFile& file) {
  std::uint64_t length = 0;
  if (file.size() < sizeof(length)) return {"", file.size() == 0};
  file.read(0, sizeof(length), &length);
  if (length > kMaxHeaderBytes) return {"", false};
  std::string text(std::min<std::size_t>(length, file.size() - sizeof(length)), '\0');
  file.read(sizeof(length), text.size(), text.data());
  const bool is_cut = text.size() < length && (text.empty() || text.starts_with('{'));
  return {std::move(text), is_cut};
}

}  // namespace

std::string AbandonedRecord::text() const {
  std::string result = std::to_string(serial);
  for (const auto& [step, identity] : identities) result += fmt::format(" {}:{}", step, identity);
  return result;
}

CheckpointMarks read_marks(std::string_view function, const std::filesystem::path& path,
                           const std::set<std::string>& params) {
  struct KnowsEnough {};
  const InputFile file(function, path);
  const HeaderText header = header_text(file);
  CheckpointMarks marks{header.is_cut ? FileKind::stump : FileKind::other};
  bool has_params = false;
  bool shares_params = params.empty();
  const auto visit = [&](JsonPath at, const JsonValue& value) {
    if (at.size() == 1) {
      has_params = has_params || is_within(at[0].key, "params");
      shares_params = shares_params || params.contains(at[0].key);
      if (shares_params && !marks.identity.empty()) throw KnowsEnough();
    }
    if (at.size() != 2 || at[0].key != "__metadata__") return;
    if (at[1].key == kStateKey && !header.is_cut) marks.kind = FileKind::checkpoint;
    if (at[1].key == kHeaderChecksumKey) marks.identity = value.text;
    if (at[1].key == kRunKey) marks.run = value.text;
    if (at[1].key == kAbandonedKey) marks.abandoned = parse_record(value.text);
  };
  try {
    scan_json(file.where(), header.text, visit, kAnyNumberOfValues);
    marks.is_of_other_model = has_params && !shares_params;
  } catch (const KnowsEnough&) {
    return marks;
  } catch (const DamagedFileError&) {
    return marks;  // What came before the damage still holds.
  }
  return marks;
}

}  // namespace optx::detail
