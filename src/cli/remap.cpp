#include <algorithm>
#include <array>
#include <iostream>
#include <map>

#include "cli/commands.hpp"
#include "cli/progress.hpp"
#include "io/flatten.hpp"
#include "io/messages.hpp"
#include "io/stored_remap.hpp"
#include "io/vocabulary_file.hpp"
#include "io/writer.hpp"
#include "support/text.hpp"

namespace optx::cli {
namespace {

constexpr std::string_view kCommand = "remap";

/// Decimal only: CLI11 would read 010 as 8, and a number that is too large as the largest.
template <class Number>
std::optional<Number> parsed(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  Number value{};
  const auto [end, error] = detail::read_number(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

std::optional<std::int64_t> whole_number(const RemapArguments& arguments, const std::string& flag) {
  const std::optional<std::string>& text = arguments.numbers.at(flag);
  if (!text) return std::nullopt;
  const std::optional<std::int64_t> value = parsed<std::int64_t>(*text);
  if (!value) detail::fail(kCommand, "{}: expected a whole number, got {}", flag, detail::in_quotes(*text));
  return value;
}

Fill fill_of(const std::string& text) {
  if (text == "mean") return Fill::mean();
  const std::optional<double> value = parsed<double>(text);
  if (!value) detail::fail(kCommand, "--fill: expected a number or 'mean', got {}", detail::in_quotes(text));
  return *value;
}

VocabularyFormat format_of(const std::string& name) {
  return name == "lines"           ? VocabularyFormat::lines
         : name == "sentencepiece" ? VocabularyFormat::sentencepiece
         : name == "json"          ? VocabularyFormat::json
         : name == "tiktoken"      ? VocabularyFormat::tiktoken
         : name == "bert"          ? VocabularyFormat::bert
                                   : VocabularyFormat::automatic;
}

/// In the order of TokenSpelling.
constexpr std::array<std::string_view, 5> kSpellings{"plain", "bytes", "byte_level", "sentencepiece",
                                                     "wordpiece"};

std::string_view name_of(TokenSpelling spelling) { return kSpellings.at(static_cast<std::size_t>(spelling)); }

/// `spelling` is one of kSpellings, or "" to leave it.
Vocabulary spelt(const Vocabulary& vocabulary, std::string_view spelling) {
  for (std::size_t i = 0; i < kSpellings.size(); ++i) {
    if (kSpellings[i] == spelling) return vocabulary.with_spelling(static_cast<TokenSpelling>(i));
  }
  return vocabulary;
}

RemapMatrixOptions read_options(const RemapArguments& arguments, ProgressBar& bar) {
  RemapMatrixOptions options{
      .new_row_vocab_offset = whole_number(arguments, "--new-row-vocab-offset").value_or(0),
      .num_rows_to_load = whole_number(arguments, "--num-rows-to-load"),
      .new_col_vocab_size = whole_number(arguments, "--new-col-vocab-size"),
      .old_row_vocab_size = whole_number(arguments, "--old-row-vocab-size").value_or(-1),
      .num_row_oov_buckets = whole_number(arguments, "--num-row-oov-buckets").value_or(0),
      .num_col_oov_buckets = whole_number(arguments, "--num-col-oov-buckets").value_or(0),
      .max_rows_in_memory = whole_number(arguments, "--max-rows-in-memory").value_or(-1),
      .fill = fill_of(arguments.fill)};
  const std::pair<VocabularySource&, const VocabularyArguments&> sources[] = {
      {options.old_row_vocab, arguments.old_row_vocab},
      {options.new_row_vocab, arguments.new_row_vocab},
      {options.old_col_vocab, arguments.old_col_vocab},
      {options.new_col_vocab, arguments.new_col_vocab}};
  for (const auto& [source, given] : sources) {
    if (given.file) source = std::filesystem::path(*given.file);
  }
  detail::require_valid(kCommand, options, detail::kRowNames);

  std::size_t done = 0;
  for (const auto& [source, given] : sources) {
    if (given.file) {
      const VocabularyFormat format = format_of(given.format.empty() ? arguments.vocab_format : given.format);
      const std::int64_t size = &source == &options.old_row_vocab ? options.old_row_vocab_size : -1;
      source = spelt(detail::read_vocabulary(kCommand, *given.file, {format, size}), given.spelling);
    }
    bar.show("reading the vocabularies", ++done, std::size(sources));
  }
  return options;
}

std::string summary_of(const detail::StoredRemap& remap) {
  std::string text = fmt::format("{}: {} -> {}\n", detail::printable(remap.tensor.name),
                                 remap.tensor.shape_text(), to_string(remap.shape));
  const auto add = [&](std::string_view axis, const std::optional<detail::TokenCounts>& counts) {
    if (!counts) return;
    text += fmt::format("  {} tokens: {} kept, {} new, {} dropped", axis, counts->kept, counts->added,
                        counts->dropped);
    if (const auto& spellings = counts->spellings)
      text += fmt::format(" (from {} to {} spelling)", name_of(spellings->first), name_of(spellings->second));
    text += '\n';
  };
  add("row", remap.row_counts);
  add("column", remap.column_counts);
  return text;
}

std::string warnings_of(const detail::StoredRemap& remap) {
  std::string text;
  const auto add = [&](std::string_view axis, const std::optional<detail::TokenCounts>& counts) {
    if (!counts || counts->kept > 0 || counts->added == 0) return;
    text += fmt::format("optx: warning: {} is all fill: its old and new {}s have no token in common\n",
                        detail::in_quotes(remap.tensor.name), axis);
  };
  add("row", remap.row_counts);
  add("column", remap.column_counts);
  return text;
}

using Results = std::map<std::string, Tensor>;

void write_copy(const std::string& path, const detail::Archive& archive, const Results& results,
                ProgressBar& bar) {
  std::vector<detail::TensorEntry> entries;
  std::size_t total = 0;
  for (const detail::StoredTensor& stored : archive.tensors) {
    const auto result = results.find(stored.name);
    entries.push_back(
        result == results.end()
            ? detail::TensorEntry(stored)  // NOLINT(cppcoreguidelines-slicing)
            : detail::TensorEntry::of(stored.name, result->second.dtype(), result->second.shape()));
    total += entries.back().bytes;
  }
  std::size_t done = 0;
  const auto source = [&](const detail::FilePiece& piece, void* buffer) -> const void* {
    bar.show("writing", done += piece.bytes, total);
    const detail::StoredTensor& stored = archive.tensors[piece.tensor];
    if (const auto result = results.find(stored.name); result != results.end())
      return detail::piece_of(result->second, piece, buffer);
    stored.read_block(piece.offset / detail::kBlockBytes, buffer);
    return buffer;
  };
  Metadata metadata = archive.metadata;
  if (!archive.is_checkpoint()) detail::add_framework(metadata);
  detail::write_safetensors(kCommand, path, std::move(entries), std::move(metadata),
                            archive.has_checksums || archive.is_checkpoint(), source);
}

void warn_of_moments(const detail::Archive& archive, const Results& results) {
  constexpr std::string_view kParams = "params";
  std::vector<std::string> left;
  for (const auto& [name, result] : results) {
    if (!archive.is_checkpoint() || !name.starts_with("params/")) continue;
    for (const detail::StoredTensor& stored : archive.tensors) {
      if (detail::is_within(stored.name, "state") && stored.name.ends_with(name.substr(kParams.size())) &&
          !results.contains(stored.name)) {
        left.push_back(stored.name);
      }
    }
  }
  if (!left.empty())
    std::cerr << "optx: warning: the optimizer's state keeps its old rows in " << detail::in_quotes(left)
              << "; name them with --tensor too, or use warm_start_state\n";
}

}  // namespace

void remap(const RemapArguments& arguments) {
  ProgressBar bar;
  const detail::Archive archive(kCommand, arguments.old_file);
  for (const std::string& name : arguments.tensors) archive.at(name);
  const RemapMatrixOptions options = read_options(arguments, bar);

  Results results;
  std::string summary;
  std::string warnings;
  for (const std::string& name : arguments.tensors) {
    if (results.contains(name)) continue;
    const detail::StoredRemap stored(kCommand, archive.at(name), options, detail::kRowNames);
    results[name] = stored.rows(
        0, stored.shape[0], [&](std::size_t done, std::size_t total) { bar.show("remapping", done, total); });
    summary += summary_of(stored);
    warnings += warnings_of(stored);
  }
  write_copy(arguments.new_file, archive, results, bar);
  bar.erase();
  std::cout << summary;
  std::cerr << warnings;
  warn_of_moments(archive, results);
}

}  // namespace optx::cli
