#include "remap/stored_remap.hpp"

#include <algorithm>
#include <numeric>

#include "support/arguments.hpp"
#include "support/messages.hpp"
#include "vocabulary/vocabulary_file.hpp"

namespace optx::detail {
namespace {

constexpr MatchNames kColumnNames{.count = "new_col_vocab_size", .buckets = "num_col_oov_buckets"};

bool is_given(const VocabularySource& source) { return !std::holds_alternative<std::monostate>(source); }

Vocabulary vocabulary_of(std::string_view function, const VocabularySource& source, std::int64_t size = -1) {
  if (const auto* vocabulary = std::get_if<Vocabulary>(&source)) return *vocabulary;
  return read_vocabulary(function, std::get<std::filesystem::path>(source), {.size = size});
}

MatchVocabulariesOptions row_options(const RemapMatrixOptions& options) {
  return {options.new_row_vocab_offset, options.num_rows_to_load,
          is_given(options.old_row_vocab) ? options.old_row_vocab_size : -1, options.num_row_oov_buckets};
}

MatchVocabulariesOptions column_options(const RemapMatrixOptions& options) {
  return {.num_new_ids = options.new_col_vocab_size, .num_oov_buckets = options.num_col_oov_buckets};
}

/// The indices of an axis without vocabularies.
std::optional<AxisIndices> window(std::string_view function, const MatchVocabulariesOptions& options,
                                  const MatchNames& names, std::size_t extent, std::string_view owner) {
  const std::int64_t count =
      count_to_match(function, options, names, static_cast<std::int64_t>(extent), owner);
  if (static_cast<std::size_t>(count) == extent && options.num_oov_buckets == 0) return std::nullopt;
  AxisIndices indices = unmatched_indices(function, count + options.num_oov_buckets);
  std::iota(indices.begin(), indices.begin() + count, options.new_vocab_offset);
  return indices;
}

}  // namespace

void require_valid(std::string_view function, const RemapMatrixOptions& options,
                   const MatchNames& row_names) {
  if (is_given(options.old_row_vocab) != is_given(options.new_row_vocab))
    fail(function, "expected both old_row_vocab and new_row_vocab or neither, got one");
  if (is_given(options.old_col_vocab) != is_given(options.new_col_vocab))
    fail(function, "expected both old_col_vocab and new_col_vocab or neither, got one");
  if (!is_given(options.old_row_vocab) && !is_given(options.old_col_vocab))
    fail(function, "expected row vocabularies, column vocabularies or both, got none");
  require_valid(function, row_options(options), row_names);
  require_valid(function, column_options(options), kColumnNames);
  require_max_rows(function, options.max_rows_in_memory);
  const auto* fill = std::get_if<Fill::Function>(&rule_of(options.fill));
  if (fill != nullptr && !*fill) Arguments(function).refuse("fill", "callable", "an empty function");
}

StoredRemap::StoredRemap(std::string_view function, StoredTensor old, const RemapMatrixOptions& options,
                         const MatchNames& row_names)
    : tensor(std::move(old)) {
  require_valid(function, options, row_names);
  const Shape old_shape = tensor.type().shape;
  remapping = {fmt::format("{}: tensor {}", tensor.file->where(), in_quotes(tensor.name)),
               std::vector<std::optional<AxisIndices>>(old_shape.rank()), options.fill,
               options.max_rows_in_memory, static_cast<std::size_t>(options.new_row_vocab_offset)};
  const bool has_columns =
      is_given(options.old_col_vocab) || options.new_col_vocab_size || options.num_col_oov_buckets > 0;
  if (old_shape.rank() < (has_columns ? 2 : 1))
    fail(remapping.where, "expected {}, got shape {}", has_columns ? "columns" : "rows",
         to_string(old_shape));

  const auto by_tokens = [&](std::size_t axis, const VocabularySource& from, const VocabularySource& to,
                             const MatchVocabulariesOptions& range, const MatchNames& names) {
    const Vocabulary old_vocab = vocabulary_of(function, from, range.old_vocab_size);
    Match matched = match(function, old_vocab, vocabulary_of(function, to), range, names);
    remapping.axes[axis] = std::move(matched.indices);
    return matched.counts;
  };
  if (is_given(options.old_row_vocab)) {
    row_counts = by_tokens(0, options.old_row_vocab, options.new_row_vocab, row_options(options), row_names);
  } else {
    remapping.axes[0] = window(function, row_options(options), row_names, old_shape[0], "the old matrix");
  }
  if (is_given(options.old_col_vocab)) {
    column_counts =
        by_tokens(1, options.old_col_vocab, options.new_col_vocab, column_options(options), kColumnNames);
  } else if (has_columns) {
    const auto columns = static_cast<std::int64_t>(old_shape[1]);
    if (options.new_col_vocab_size.value_or(columns) != columns) {
      fail(remapping.where, "without column vocabularies new_col_vocab_size must be the old {}, got {}",
           columns, options.new_col_vocab_size.value_or(columns));
    }
    remapping.axes[1] = window(function, column_options(options), kColumnNames, old_shape[1], "an old row");
  }
  shape = remapping.new_shape(old_shape);
  if (!tensor.checksums.empty()) verify_tensors({&tensor});
}

Tensor StoredRemap::rows(std::size_t first, std::size_t count, const RemapProgress& progress) const {
  const OldTensor old = OldTensor::of(tensor);
  Tensor result = result_tensor(remapping.where, old.type.dtype, shape.with(0, count));
  remap_into(result, first, old, remapping, progress);
  return result;
}

}  // namespace optx::detail
