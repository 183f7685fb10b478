#include "tokenizer.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <fstream>
#include <functional>
#include <memory>
#include <regex>
#include <stdexcept>

namespace fine_tune {
namespace {

/// Printable bytes stand for themselves, and the others for the characters from U+0100 on.
std::array<std::string, 256> byte_spellings() {
  std::array<std::string, 256> spellings;
  for (int byte = 0, next = 256; byte < 256; ++byte) {
    const bool is_printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    const int code = is_printable ? byte : next++;
    spellings[byte] =
        code < 128 ? std::string{static_cast<char>(code)}
                   : std::string{static_cast<char>(0xC0 | code >> 6), static_cast<char>(0x80 | (code & 63))};
  }
  return spellings;
}

void for_each_word(std::string_view text, const std::function<void(std::string_view)>& visit) {
  constexpr const char* kWord = R"('(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  int error = 0;
  PCRE2_SIZE offset = 0;
  static const std::shared_ptr<pcre2_code> pattern(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(kWord), PCRE2_ZERO_TERMINATED, PCRE2_UTF | PCRE2_UCP, &error,
                    &offset, nullptr),
      pcre2_code_free);
  const std::shared_ptr<pcre2_match_data> match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  for (std::size_t start = 0; start < text.size();) {
    // The first call checks the whole text.
    if (pcre2_match(pattern.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), start,
                    start > 0 ? PCRE2_NO_UTF_CHECK : 0, match.get(), nullptr) < 0)
      throw std::runtime_error("expected text in UTF-8");
    const std::size_t end = pcre2_get_ovector_pointer(match.get())[1];
    visit(text.substr(start, end - start));
    start = end;
  }
}

}  // namespace

std::string read_text(const std::filesystem::path& file) {
  std::ifstream input(file, std::ios::binary);
  if (!input) throw std::runtime_error(file.string() + ": cannot be read");
  const std::string text =
      std::regex_replace(std::string(std::istreambuf_iterator<char>(input), {}), std::regex("\r\n?"), "\n");
  return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

nlohmann::json read_json(const std::filesystem::path& file) {
  nlohmann::json value = nlohmann::json::parse(read_text(file), nullptr, false);
  if (!value.is_object()) throw std::runtime_error(file.string() + ": expected a JSON object");
  return value;
}

void write_json(const std::filesystem::path& file, const nlohmann::json& value) {
  if (!(std::ofstream(file) << value << std::flush))
    throw std::runtime_error(file.string() + ": cannot be written");
}

Tokenizer::Tokenizer(const std::filesystem::path& file) : json_(read_json(file)) {
  for (const nlohmann::json& merge : json_.at("model").at("merges")) {
    ranks_.emplace(merge.is_string() ? merge.get<std::string>()
                                     : merge.at(0).get<std::string>() + " " + merge.at(1).get<std::string>(),
                   ranks_.size());
  }
  size_ = static_cast<std::int64_t>(json_["model"].at("vocab").size());
  for (const nlohmann::json& token : json_.at("added_tokens"))
    size_ = std::max(size_, 1 + (added_[token.at("content")] = token.at("id")));
}

void Tokenizer::add(const std::string& token) {
  if (token.empty() || added_.contains(token) || json_["model"]["vocab"].contains(token))
    throw std::runtime_error("expected a new token, got '" + token + "'");
  json_["added_tokens"].push_back({{"id", size_},
                                   {"content", token},
                                   {"special", false},
                                   {"single_word", false},
                                   {"lstrip", false},
                                   {"rstrip", false},
                                   {"normalized", true}});
  added_[token] = size_++;
}

std::vector<std::int64_t> Tokenizer::encode(std::string_view text) const {
  std::vector<std::int64_t> ids;
  const auto encode_plain = [&](std::string_view part) {
    for_each_word(part, [&](std::string_view word) { encode_word(word, ids); });
  };
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size(); at = std::max(at + 1, done)) {
    // From the end, so that of two that start alike the longer wins.
    const auto token = std::find_if(added_.rbegin(), added_.rend(), [&](const auto& each) {
      return text.substr(at).starts_with(each.first);
    });
    if (token == added_.rend()) continue;
    encode_plain(text.substr(done, at - done));
    ids.push_back(token->second);
    done = at + token->first.size();
  }
  encode_plain(text.substr(done));
  return ids;
}

void Tokenizer::encode_word(std::string_view word, std::vector<std::int64_t>& ids) const {
  static const std::array<std::string, 256> spellings = byte_spellings();
  std::vector<std::string> parts;
  for (const char byte : word) parts.push_back(spellings[static_cast<unsigned char>(byte)]);
  while (true) {
    std::pair<std::size_t, std::size_t> best{SIZE_MAX, 0};
    for (std::size_t i = 1; i < parts.size(); ++i) {
      const auto rank = ranks_.find(parts[i - 1] + " " + parts[i]);
      if (rank != ranks_.end()) best = std::min(best, {rank->second, i});
    }
    if (best.second == 0) break;
    parts[best.second - 1] += parts[best.second];
    parts.erase(parts.begin() + static_cast<std::ptrdiff_t>(best.second));
  }
  for (const std::string& part : parts) ids.push_back(json_["model"]["vocab"].at(part));
}

}  // namespace fine_tune
