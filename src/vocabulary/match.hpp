// The indices of one axis, from a pair of vocabularies and their arguments.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "optx/vocabulary.hpp"

namespace optx::detail {

/// What the caller calls the fields of MatchVocabulariesOptions.
struct MatchNames {
  std::string_view offset = "new_vocab_offset";
  std::string_view count = "num_new_ids";
  std::string_view old_size = "old_vocab_size";
  std::string_view buckets = "num_oov_buckets";
};

/// The checks that need no vocabulary.
void require_valid(std::string_view function, const MatchVocabulariesOptions& options,
                   const MatchNames& names);

/// How many ids `options` asks for, of the `available` that `owner` has. Refuses more.
std::int64_t count_to_match(std::string_view function, const MatchVocabulariesOptions& options,
                            const MatchNames& names, std::int64_t available, std::string_view owner);

/// `count` indices of -1. Too little memory is an Error.
std::vector<std::int64_t> unmatched_indices(std::string_view function, std::int64_t count);

struct TokenCounts {
  std::size_t kept = 0;
  std::size_t added = 0;
  std::size_t dropped = 0;
  /// The old and the new one, if tokens were matched by the bytes that they stand for.
  std::optional<std::pair<TokenSpelling, TokenSpelling>> spellings{};
};

struct Match {
  std::vector<std::int64_t> indices;
  TokenCounts counts;
};

Match match(std::string_view function, const Vocabulary& old_vocab, const Vocabulary& new_vocab,
            const MatchVocabulariesOptions& options, const MatchNames& names);

}  // namespace optx::detail
