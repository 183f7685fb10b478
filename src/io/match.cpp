#include "io/match.hpp"

#include <algorithm>

#include "io/token_list.hpp"
#include "support/arguments.hpp"
#include "support/fail.hpp"

namespace optx {
namespace detail {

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

  std::vector<std::int64_t> indices = match_tokens(function, old_tokens, old_size, new_tokens, offset, count);
  const std::size_t kept =
      indices.size() - static_cast<std::size_t>(std::count(indices.begin(), indices.end(), -1));
  indices.resize(static_cast<std::size_t>(count + options.num_oov_buckets), -1);
  return {std::move(indices),
          {kept, new_tokens.between(offset, offset + count).size() - kept,
           old_tokens.between(0, old_size).size() - kept}};
}

}  // namespace detail

std::vector<std::int64_t> match_vocabularies(const Vocabulary& old_vocab, const Vocabulary& new_vocab,
                                             const MatchVocabulariesOptions& options) {
  return detail::match("match_vocabularies", old_vocab, new_vocab, options, {}).indices;
}

}  // namespace optx
