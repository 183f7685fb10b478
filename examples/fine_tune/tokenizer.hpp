#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace fine_tune {

std::string read_text(const std::filesystem::path& file);
nlohmann::json read_json(const std::filesystem::path& file);
void write_json(const std::filesystem::path& file, const nlohmann::json& value);

/// GPT-2's byte-level BPE (Radford et al. 2019), from a tokenizer.json.
class Tokenizer {
 public:
  explicit Tokenizer(const std::filesystem::path& file);

  /// Gives this text the next id, wherever it occurs.
  void add(const std::string& token);
  std::int64_t size() const { return size_; }
  /// `text` is UTF-8.
  std::vector<std::int64_t> encode(std::string_view text) const;
  void save(const std::filesystem::path& file) const { write_json(file, json_); }

 private:
  void encode_word(std::string_view word, std::vector<std::int64_t>& ids) const;

  nlohmann::json json_;
  /// Of each merge, which is written "LEFT RIGHT".
  std::map<std::string, std::size_t> ranks_;
  std::map<std::string, std::int64_t, std::less<>> added_;
  std::int64_t size_ = 0;
};

}  // namespace fine_tune
