#include "optx/vocabulary.hpp"

#include "vocabulary/token_list.hpp"

namespace optx {

Vocabulary::Vocabulary(const std::vector<std::string>& tokens) {
  detail::TokenCollector collector("Vocabulary");
  std::int64_t next = 0;
  for (const std::string& each : tokens) collector.add(each, next++);
  *this = collector.finish(-1, {});
}

Vocabulary Vocabulary::from_ids(const std::vector<std::pair<std::string, std::int64_t>>& tokens) {
  detail::TokenCollector collector("Vocabulary");
  for (const auto& [text, given] : tokens) collector.add(text, given);
  return collector.finish(-1, {});
}

std::int64_t Vocabulary::size() const { return tokens_->size(); }

std::int64_t Vocabulary::num_tokens() const { return std::ssize(tokens_->between(0, size())); }

std::optional<std::int64_t> Vocabulary::id(std::string_view token) const {
  const detail::Token* found = nullptr;
  tokens_->find({&token, 1}, &found);
  return found != nullptr ? std::optional<std::int64_t>(found->id) : std::nullopt;
}

std::optional<std::string_view> Vocabulary::token(std::int64_t id) const {
  if (id >= size()) return std::nullopt;
  const std::span<const detail::Token> found = tokens_->between(id, id + 1);
  return found.empty() ? std::nullopt : std::optional(tokens_->text(found.front()));
}

TokenSpelling Vocabulary::spelling() const { return tokens_->spelling().kind; }

Vocabulary Vocabulary::with_spelling(TokenSpelling spelling) const {
  return tokens_->with_spelling(spelling);
}

}  // namespace optx
