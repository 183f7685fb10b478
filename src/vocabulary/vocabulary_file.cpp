#include "vocabulary/vocabulary_file.hpp"

#include "io/file.hpp"
#include "support/arguments.hpp"
#include "support/messages.hpp"
#include "support/text.hpp"
#include "vocabulary/token_list.hpp"
#include "vocabulary/vocabulary_readers.hpp"

namespace optx {
namespace detail {
namespace {

VocabularyFormat format_of(const std::filesystem::path& path, std::string_view text) {
  const std::string extension = lower_case(to_utf8(path.extension()));
  if (extension == ".json") return VocabularyFormat::json;
  if (extension == ".vocab") return VocabularyFormat::sentencepiece;
  if (looks_like_tiktoken(text, extension == ".tiktoken")) return VocabularyFormat::tiktoken;
  return VocabularyFormat::lines;
}

}  // namespace

Vocabulary read_vocabulary(std::string_view function, const std::filesystem::path& path,
                           const LoadVocabularyOptions& options) {
  const InputFile file(function, path);
  VocabularyText input{file.where(), fmt::format("'{}'", printable(detail::to_utf8(path))), options.size,
                       file.read_all(kMaxVocabularyBytes)};
  const bool is_named = options.format != VocabularyFormat::automatic;
  const VocabularyFormat format = is_named ? options.format : format_of(path, input.text);
  if (format == VocabularyFormat::json) return read_json(input);
  if (body_of(input.text).empty()) fail(input.where, "expected tokens, got an empty file");
  if (format == VocabularyFormat::tiktoken) return read_tiktoken(input);
  if (format == VocabularyFormat::bert) {
    refuse_other_formats(input.where, input.text);
    return read_bert(input);
  }
  if (format == VocabularyFormat::lines && !is_named) {
    refuse_other_formats(input.where, input.text);
    if (ends_lines_with_cr(body_of(input.text))) {
      fail(input.where,
           "expected one token a line, got lines that end in CR alone; end them with LF, or name the format "
           "'lines' if these are the tokens");
    }
  }
  return read_lines(std::move(input), format);
}

}  // namespace detail

Vocabulary load_vocabulary(const std::filesystem::path& path, const LoadVocabularyOptions& options) {
  const detail::Arguments arguments("load_vocabulary");
  if (options.size < 1 && options.size != -1)
    arguments.refuse("size", "positive, or -1 for all", std::to_string(options.size));
  Vocabulary vocabulary = detail::read_vocabulary("load_vocabulary", path, options);
  if (options.size > vocabulary.size()) {
    arguments.refuse("size",
                     fmt::format("at most {}, the size of '{}'", vocabulary.size(),
                                 detail::printable(detail::to_utf8(path))),
                     std::to_string(options.size));
  }
  return vocabulary;
}

}  // namespace optx
