#include "optx/remap.hpp"

#include <cmath>

#include "remap/stored_remap.hpp"
#include "support/arguments.hpp"
#include "support/messages.hpp"
#include "tensor/devices.hpp"

namespace optx {
namespace {

using detail::fail;

Tensor remap_axis(const char* function, const TensorView& old, std::size_t axis, detail::AxisIndices indices,
                  const Fill& fill) {
  detail::require_cpu(function, "the old array", old);
  detail::Remapping remapping{function, std::vector<std::optional<detail::AxisIndices>>(old.shape().rank()),
                              fill};
  remapping.axes[axis] = std::move(indices);
  Tensor result = detail::result_tensor(function, old.dtype(), remapping.new_shape(old.shape()));
  detail::remap_into(result, 0, detail::OldTensor::of(old), remapping);
  return result;
}

detail::StoredTensor find_matrix(std::string_view function, const std::filesystem::path& path,
                                 const std::string& name) {
  // The tensor's shard alone is opened, and so stays open.
  const detail::Archive archive(function, path, [&](const std::string& each) { return each == name; });
  if (archive.tensors.empty()) detail::Archive(function, path).refuse_missing(name);
  const detail::StoredTensor& tensor = archive.at(name);
  if (tensor.shape.size() != 2 || !is_float(tensor.type().dtype)) {
    fail(archive.where, "tensor {}: expected a float matrix, of rank 2, got {}{}", detail::in_quotes(name),
         tensor.dtype_text(), tensor.shape_text());
  }
  return tensor;
}

}  // namespace

Tensor remap(const TensorView& old, const std::vector<std::int64_t>& indices, const RemapOptions& options) {
  return remap_axis("remap", old, detail::checked_axis("remap", options.axis, old.shape()), indices,
                    options.fill);
}

Tensor grow(const TensorView& old, std::size_t extent, const RemapOptions& options) {
  const std::size_t axis = detail::checked_axis("grow", options.axis, old.shape());
  const std::size_t kept = old.shape()[axis];
  if (extent < kept || extent > std::size_t{1} << 32) {
    detail::Arguments("grow").refuse("extent", fmt::format("from the old {} to 2^32", kept),
                                     std::to_string(extent));
  }
  return remap_axis("grow", old, axis, detail::leading_indices(kept, extent), options.fill);
}

Tensor load_and_remap_matrix(const std::filesystem::path& path, const std::string& tensor,
                             const RemapMatrixOptions& options) {
  constexpr std::string_view kFunction = "load_and_remap_matrix";
  const detail::StoredRemap stored(kFunction, find_matrix(kFunction, path, tensor), options,
                                   detail::kRowNames);
  return stored.rows(0, stored.shape[0]);
}

MatrixInitializer::MatrixInitializer(detail::StoredRemap remap)
    : remap_(std::make_shared<const detail::StoredRemap>(std::move(remap))) {}

Shape MatrixInitializer::shape() const { return remap_->shape; }

Tensor MatrixInitializer::operator()(const Shape& shard, std::int64_t first_row) const {
  const Shape& whole = remap_->shape;
  const std::string& where = remap_->remapping.where;
  if (shard.rank() != 2 || shard[0] == 0 || shard[1] != whole[1])
    fail(where, "expected a shard of one or more rows of {} columns, got shape {}", whole[1],
         to_string(shard));
  const auto first = static_cast<std::size_t>(first_row);
  if (first_row < 0 || first + shard[0] > whole[0])
    fail(where, "expected a shard within {} rows, got {} rows from row {}", whole[0], shard[0], first_row);
  return remap_->rows(first, shard[0]);
}

MatrixInitializer matrix_initializer(const std::filesystem::path& path, const std::string& tensor,
                                     const MatrixInitializerOptions& options) {
  constexpr std::string_view kFunction = "matrix_initializer";
  const RemapMatrixOptions whole{.old_row_vocab = options.old_row_vocab,
                                 .new_row_vocab = options.new_row_vocab,
                                 .old_col_vocab = options.old_col_vocab,
                                 .new_col_vocab = options.new_col_vocab,
                                 .num_rows_to_load = options.new_row_vocab_size,
                                 .new_col_vocab_size = options.new_col_vocab_size,
                                 .old_row_vocab_size = options.old_row_vocab_size,
                                 .num_row_oov_buckets = options.num_row_oov_buckets,
                                 .num_col_oov_buckets = options.num_col_oov_buckets,
                                 .max_rows_in_memory = options.max_rows_in_memory,
                                 .fill = options.fill};
  detail::MatchNames names = detail::kRowNames;
  names.count = "new_row_vocab_size";
  return MatrixInitializer({kFunction, find_matrix(kFunction, path, tensor), whole, names});
}

MatrixInitializer embedding_initializer(const std::filesystem::path& path, const std::string& tensor,
                                        const VocabularySource& old_vocab, const VocabularySource& new_vocab,
                                        const EmbeddingInitializerOptions& options) {
  constexpr std::string_view kFunction = "embedding_initializer";
  detail::StoredTensor old = find_matrix(kFunction, path, tensor);
  const auto width = static_cast<std::int64_t>(old.shape[1]);
  if (options.embedding_dim && *options.embedding_dim != width) {
    detail::Arguments(kFunction).refuse("embedding_dim", fmt::format("the old matrix's {} columns", width),
                                        std::to_string(*options.embedding_dim));
  }
  const double stddev = 1 / std::sqrt(std::max(static_cast<double>(width), 1.0));
  const RemapMatrixOptions whole{.old_row_vocab = old_vocab,
                                 .new_row_vocab = new_vocab,
                                 .num_rows_to_load = options.new_vocab_size,
                                 .old_row_vocab_size = options.old_vocab_size,
                                 .num_row_oov_buckets = options.num_oov_buckets,
                                 .max_rows_in_memory = options.max_rows_in_memory,
                                 .fill = options.fill.value_or(Fill::truncated_normal(stddev, options.seed))};
  return MatrixInitializer({kFunction, std::move(old), whole, {.count = "new_vocab_size"}});
}

}  // namespace optx
