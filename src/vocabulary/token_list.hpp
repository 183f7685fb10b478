// What a Vocabulary holds, in a few flat arrays, so that ten million tokens cost ten times one million.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "optx/vocabulary.hpp"
#include "vocabulary/spelling.hpp"

namespace optx::detail {

inline constexpr std::size_t kMaxVocabularyBytes = UINT32_MAX;
inline constexpr std::int64_t kMaxTokenId = INT32_MAX;

/// A run of a TokenList's text.
struct Token {
  std::uint32_t begin;
  std::uint32_t length;
  std::uint32_t id;
};

class TokenList {
 public:
  struct Origin {
    /// The file, in quotes, or "".
    std::string file{};
    VocabularyFormat format = VocabularyFormat::automatic;
    /// The declared spelling; none if it is to be guessed from the tokens.
    std::optional<Spelling> spelling{};
    /// The sorted ids of a tokenizer's added tokens.
    std::vector<std::int64_t> added{};
  };

  /// `tokens` is sorted by id, and `size` is above every id. `spelling` replaces the guess.
  TokenList(std::string text, std::vector<Token> tokens, std::int64_t size, Origin origin,
            std::optional<Spelling> spelling = {});

  static const TokenList& of(const Vocabulary& vocabulary) { return *vocabulary.tokens_; }
  static Vocabulary wrap(std::shared_ptr<const TokenList> tokens);

  std::int64_t size() const { return size_; }
  std::span<const Token> all() const { return tokens_; }
  /// The tokens with an id from `first` to before `end`.
  std::span<const Token> between(std::int64_t first, std::int64_t end) const;
  std::string_view text(const Token& token) const { return {text_.data() + token.begin, token.length}; }

  VocabularyFormat format() const { return origin_.format; }
  const Spelling& spelling() const { return spelling_; }
  bool is_spelling_guessed() const { return !origin_.spelling; }
  Vocabulary with_spelling(TokenSpelling kind) const;
  /// A copy of the list whose guess is the rival spelling, which must exist.
  TokenList as_rival() const { return {text_, tokens_, size_, origin_, Spelling::of(*spelling_.rival)}; }
  bool is_added(const Token& token) const;

  /// How many lookups `find` overlaps, to hide the time that memory takes.
  static constexpr std::size_t kBatch = 64;
  /// The first token with each text, or null. At most kBatch at a time.
  void find(std::span<const std::string_view> texts, const Token** found) const;
  /// The first token whose text an earlier one has, or null.
  const Token* first_repeat() const { return table().first_repeat; }

  /// "the old vocabulary 'file'", for a `role` of "old".
  std::string describe(std::string_view role) const;
  /// "lines 1 and 4" or "ids 0 and 3".
  std::string places(std::int64_t id, std::int64_t other) const;

 private:
  /// Open addressing. A slot has the upper half of a hash and a position in `tokens_` plus one, or is 0.
  struct Table {
    std::shared_ptr<void> memory;
    std::uint64_t* slots = nullptr;
    std::size_t count = 0;
    std::uint64_t seed = 0;
    const Token* first_repeat = nullptr;

    std::uint64_t* home(std::uint64_t hash) const { return slots + ((hash & UINT32_MAX) * count >> 32); }
    /// From `slot` on, the first slot that is empty or may hold `hash`.
    std::uint64_t* candidate(std::uint64_t* slot, std::uint64_t hash) const;
    std::uint64_t* after(std::uint64_t* slot) const { return slot + 1 == slots + count ? slots : slot + 1; }
  };

  const Table& table() const;
  void build_table() const;
  const Token* token_in(std::uint64_t slot) const {
    return slot == 0 ? nullptr : &tokens_[(slot & UINT32_MAX) - 1];
  }
  /// The slot that holds `text`, or the empty one where it belongs.
  std::uint64_t* slot_of(std::string_view text, std::uint64_t hash) const;

  std::string text_;
  std::vector<Token> tokens_;
  std::int64_t size_;
  Origin origin_;
  Spelling spelling_;
  mutable std::once_flag built_;
  mutable Table table_;
};

/// Collects tokens in any order of their ids. Errors start with `where`.
class TokenCollector {
 public:
  explicit TokenCollector(std::string_view where) : where_(where) {}

  void add(std::string_view text, std::int64_t id);
  /// Leaves out the ids from `size` on, unless it is -1.
  Vocabulary finish(std::int64_t size, TokenList::Origin origin);

 private:
  std::string_view where_;
  std::string text_;
  std::vector<Token> tokens_;
};

}  // namespace optx::detail
