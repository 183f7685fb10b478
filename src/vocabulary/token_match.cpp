#include "vocabulary/token_match.hpp"

#include <algorithm>

#include "support/messages.hpp"

namespace optx::detail {
namespace {

std::size_t position_of(const TokenList& list, const Token& token) {
  return static_cast<std::size_t>(&token - list.all().data());
}

const Token* first_with_text(const TokenList& list, std::string_view text) {
  const Token* found = nullptr;
  list.find({&text, 1}, &found);
  return found;
}

/// Refuses `repeat`, whose text an earlier one of `tokens` has. `adjective` goes before "token".
[[noreturn]] void refuse_repeat(std::string_view where, const TokenList& list, std::string_view role,
                                std::string_view adjective, std::span<const Token> tokens,
                                const Token& repeat) {
  const auto first = std::find_if(tokens.begin(), tokens.end(),
                                  [&](const Token& each) { return list.text(each) == list.text(repeat); });
  fail(where, "{} repeats the {}token {}, at {}{}", list.describe(role), adjective,
       in_quotes(list.text(repeat)), list.places(first->id, repeat.id),
       list.format() == VocabularyFormat::lines
           ? "; name the format 'bert' to give a repeated token its last id, as BERT does"
           : "");
}

/// True if `list` seems to be `source` cut down or extended, although its tokens as a whole suggest another
/// spelling or none.
bool is_derived_from(const TokenList& list, const TokenList& source) {
  if (!list.is_spelling_guessed()) return false;
  const Spelling& spelling = source.spelling();
  const bool is_plain = list.spelling().kind == TokenSpelling::plain;
  if (is_plain && spelling.kind == TokenSpelling::sentencepiece) {
    return std::any_of(list.all().begin(), list.all().end(), [&](const Token& token) {
      return meaning_of(list.text(token), spelling, false).bytes != list.text(token);
    });
  }
  std::size_t marked = 0;
  std::size_t shared = 0;
  for (const Token& token : source.all()) {
    if (!is_marked(source.text(token), spelling.marker)) continue;
    ++marked;
    if (first_with_text(list, source.text(token)) != nullptr) ++shared;
  }
  return shared > (is_plain ? 0 : marked / 2);
}

/// A word of a plain list is BERT's token of the same text.
bool reads_plain_as_written(TokenSpelling kind) {
  return kind == TokenSpelling::bytes || kind == TokenSpelling::wordpiece;
}

bool are_spelt_alike(const TokenList& a, const TokenList& b) {
  const auto follows = [](const TokenList& list, const TokenList& other) {
    const bool is_plain = list.spelling().kind == TokenSpelling::plain;
    return (is_plain && reads_plain_as_written(other.spelling().kind)) || is_derived_from(list, other);
  };
  return a.spelling() == b.spelling() || follows(a, b) || follows(b, a);
}

TokenMeaning meaning_in(const TokenList& list, const Token& token) {
  return meaning_of(list.text(token), list.spelling(), list.is_added(token));
}

/// Finds tokens by the bytes that they stand for. Of several, it gives the one that their tokenizer would
/// use, since only that one's row was trained.
class TokensByBytes {
 public:
  TokensByBytes(std::string_view where, const TokenList& list, std::span<const Token> tokens) {
    TokenCollector collector(where);
    for (const int turn : {0, 1, 2}) {
      for (const Token& token : tokens) {
        const TokenMeaning meaning = meaning_in(list, token);
        if (turn != (meaning.is_last_resort ? 2 : list.is_added(token) ? 0 : 1)) continue;
        collector.add(meaning.bytes, std::ssize(sources_));
        sources_.push_back(&token);
      }
    }
    bytes_ = collector.finish(-1, {.spelling = Spelling::of(TokenSpelling::bytes)});
  }

  const Token* find(std::string_view bytes) const {
    const std::optional<std::int64_t> position = bytes_.id(bytes);
    return position ? sources_[static_cast<std::size_t>(*position)] : nullptr;
  }

 private:
  Vocabulary bytes_{std::vector<std::string>{}};
  std::vector<const Token*> sources_;
};

}  // namespace

TokenCounts match_tokens(std::string_view where, const TokenList& old_tokens, std::int64_t old_size,
                         const TokenList& new_tokens, std::int64_t offset, std::span<std::int64_t> indices) {
  const std::span<const Token> candidates = old_tokens.between(0, old_size);
  const std::span<const Token> wanted = new_tokens.between(offset, offset + std::ssize(indices));
  if (const Token* repeat = old_tokens.first_repeat(); repeat != nullptr && repeat->id < old_size)
    refuse_repeat(where, old_tokens, "old", "", candidates, *repeat);

  TokenCounts counts{.added = wanted.size(), .dropped = candidates.size()};
  std::vector<bool> taken(candidates.size());
  // Returns false if another new token has `old` too.
  const auto keep = [&](const Token& token, const Token& old) {
    indices[static_cast<std::size_t>(token.id - offset)] = old.id;
    ++counts.kept;
    --counts.added;
    if (taken[position_of(old_tokens, old)]) return false;
    taken[position_of(old_tokens, old)] = true;
    --counts.dropped;
    return true;
  };

  if (are_spelt_alike(old_tokens, new_tokens)) {
    std::string_view texts[TokenList::kBatch];
    const Token* found[TokenList::kBatch];
    for (std::span<const Token> rest = wanted; !rest.empty();) {
      const std::size_t batch = std::min(TokenList::kBatch, rest.size());
      for (std::size_t i = 0; i < batch; ++i) texts[i] = new_tokens.text(rest[i]);
      old_tokens.find({texts, batch}, found);
      for (std::size_t i = 0; i < batch; ++i) {
        if (found[i] != nullptr && found[i]->id < old_size && !keep(rest[i], *found[i]))
          refuse_repeat(where, new_tokens, "new", "old ", wanted, rest[i]);
      }
      rest = rest.subspan(batch);
    }
    return counts;
  }

  counts.spellings = {old_tokens.spelling().kind, new_tokens.spelling().kind};
  const TokensByBytes by_bytes(where, old_tokens, candidates);
  // "A" and "<0x41>" may share an old row; only a token that is spelt twice is a repeat.
  std::vector<bool> seen(new_tokens.all().size());
  for (const Token& token : wanted) {
    const Token* old = by_bytes.find(meaning_in(new_tokens, token).bytes);
    if (old == nullptr) continue;
    const std::size_t first = position_of(new_tokens, *first_with_text(new_tokens, new_tokens.text(token)));
    if (seen[first]) refuse_repeat(where, new_tokens, "new", "old ", wanted, token);
    seen[first] = true;
    keep(token, *old);
  }
  return counts;
}

}  // namespace optx::detail
