#include "vocabulary/match.hpp"

#include <exception>

#include "support/arguments.hpp"
#include "support/fail.hpp"
#include "vocabulary/token_match.hpp"

namespace optx {
namespace detail {
namespace {

/// Each hole costs a row, so without a limit one wrong id in a tiny file would cost gigabytes.
constexpr std::int64_t kMaxHoles = std::int64_t{1} << 24;

void require_few_holes(std::string_view function, const TokenList& tokens, std::int64_t offset,
                       const MatchNames& names) {
  const std::int64_t holes = tokens.size() - offset - std::ssize(tokens.between(offset, tokens.size()));
  if (holes <= kMaxHoles) return;
  fail(function,
       "expected at most {} ids without a token in {}, got {}, since it has the size {}; correct its ids, or "
       "give "
       "{} if so many are meant",
       kMaxHoles, tokens.describe("new"), holes, tokens.size(), names.count);
}

}  // namespace

void require_valid(std::string_view function, const MatchVocabulariesOptions& options,
                   const MatchNames& names) {
  const Arguments arguments(function);
  const auto require_count = [&](std::string_view name, std::int64_t value) {
    if (value < 0 || value > kMaxTokenId + 1)
      arguments.refuse(name, fmt::format("from 0 to {}", kMaxTokenId + 1), std::to_string(value));
  };
  require_count(names.offset, options.new_vocab_offset);
  require_count(names.count, options.num_new_ids.value_or(0));
  require_count(names.buckets, options.num_oov_buckets);
  if (options.old_vocab_size < 1 && options.old_vocab_size != -1)
    arguments.refuse(names.old_size, "positive, or -1 for all", std::to_string(options.old_vocab_size));
}

std::int64_t count_to_match(std::string_view function, const MatchVocabulariesOptions& options,
                            const MatchNames& names, std::int64_t available, std::string_view owner) {
  const std::int64_t offset = options.new_vocab_offset;
  if (offset > available) {
    Arguments(function).refuse(names.offset, fmt::format("at most {}, the size of {}", available, owner),
                               std::to_string(offset));
  }
  const std::int64_t count = options.num_new_ids.value_or(available - offset);
  if (count > available - offset) {
    const std::string less = offset == 0 ? "" : fmt::format(" less {} {}", names.offset, offset);
    Arguments(function).refuse(names.count,
                               fmt::format("at most {}, the size of {}{}", available - offset, owner, less),
                               std::to_string(count));
  }
  return count;
}

std::vector<std::int64_t> unmatched_indices(std::string_view function, std::int64_t count) {
  try {
    return std::vector<std::int64_t>(static_cast<std::size_t>(count), -1);
  } catch (const std::exception&) {  // std::bad_alloc or std::length_error.
    fail(function, "there is not enough memory for {} indices", count);
  }
}

Match match(std::string_view function, const Vocabulary& old_vocab, const Vocabulary& new_vocab,
            const MatchVocabulariesOptions& options, const MatchNames& names) {
  require_valid(function, options, names);
  const TokenList& old_tokens = TokenList::of(old_vocab);
  const TokenList& new_tokens = TokenList::of(new_vocab);
  const std::int64_t old_size = options.old_vocab_size == -1 ? old_tokens.size() : options.old_vocab_size;
  if (old_size > old_tokens.size()) {
    Arguments(function).refuse(
        names.old_size,
        fmt::format("at most {}, the size of {}", old_tokens.size(), old_tokens.describe("old")),
        std::to_string(old_size));
  }
  const std::int64_t offset = options.new_vocab_offset;
  const std::int64_t count =
      count_to_match(function, options, names, new_tokens.size(), new_tokens.describe("new"));

  if (!options.num_new_ids) require_few_holes(function, new_tokens, offset, names);

  std::vector<std::int64_t> indices = unmatched_indices(function, count + options.num_oov_buckets);
  const TokenCounts counts = match_tokens(function, old_tokens, old_size, new_tokens, offset,
                                          std::span(indices).first(static_cast<std::size_t>(count)));
  return {std::move(indices), counts};
}

}  // namespace detail

std::vector<std::int64_t> match_vocabularies(const Vocabulary& old_vocab, const Vocabulary& new_vocab,
                                             const MatchVocabulariesOptions& options) {
  return detail::match("match_vocabularies", old_vocab, new_vocab, options, {}).indices;
}

}  // namespace optx
