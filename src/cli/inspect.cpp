#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>

#include "cli/commands.hpp"
#include "cli/progress.hpp"
#include "io/safetensors/archive.hpp"
#include "support/messages.hpp"
#include "tensor/elements.hpp"
#include "tensor/memory.hpp"

namespace optx::cli {
namespace {

using detail::printable;
using Row = std::array<std::string, 5>;

struct Statistics {
  /// The norm of the finite values.
  double norm = 0;
  std::size_t non_finite = 0;

  void add(std::vector<double>& values) {
    double largest = 0;
    for (double& value : values) {
      if (!std::isfinite(value)) {
        ++non_finite;
        value = 0;
      }
      largest = std::max(largest, std::abs(value));
    }
    if (largest == 0) return;
    double sum = 0;
    for (const double value : values) sum += (value / largest) * (value / largest);
    norm = std::hypot(norm, largest * std::sqrt(sum));
  }
};

class Inspector {
 public:
  explicit Inspector(const detail::Archive& archive) {
    for (const detail::StoredTensor& tensor : archive.tensors) total_bytes += tensor.bytes;
  }

  Row describe(const detail::StoredTensor& tensor) {
    Row row{printable(tensor.name), printable(tensor.dtype_text()), tensor.shape_text(), "-", "-"};
    try {
      if (const std::optional<Statistics> statistics = read(tensor)) {
        row[3] = fmt::format("{:.6g}", statistics->norm);
        row[4] = std::to_string(statistics->non_finite);
      }
    } catch (const DamagedFileError& error) {
      row[3] = "damaged";
      errors.emplace_back(error.what());
    }
    return row;
  }

  std::size_t total_bytes = 0;
  std::vector<std::string> errors;
  ProgressBar bar;

 private:
  /// Verifies the tensor. There are no statistics for a dtype that optx does not interpret.
  std::optional<Statistics> read(const detail::StoredTensor& tensor) {
    const std::optional<DType> dtype = tensor.known_dtype();
    const bool is_numeric = dtype && detail::is_numeric(*dtype);
    if (dtype && is_quantized(*dtype)) return read_quantized(tensor);
    Statistics statistics;
    for (std::size_t block = 0; block < detail::blocks_in(tensor.bytes); ++block) {
      tensor.read_block(block, buffer_.get());
      bar.show("reading", done_bytes_ += tensor.block_bytes(block), total_bytes);
      if (!is_numeric) continue;
      values_.resize(tensor.block_bytes(block) / size_of(*dtype));
      detail::convert(buffer_.get(), *dtype, values_.data(), DType::f64, values_.size());
      statistics.add(values_);
    }
    return is_numeric ? std::optional(statistics) : std::nullopt;
  }

  Statistics read_quantized(const detail::StoredTensor& stored) {
    const Tensor tensor = detail::load_tensor(stored);
    bar.show("reading", done_bytes_ += stored.bytes, total_bytes);
    Statistics statistics;
    for (std::size_t first = 0; first < tensor.size(); first += values_.size()) {
      values_.resize(std::min(detail::kBlockBytes / sizeof(double), tensor.size() - first));
      detail::gather_doubles(tensor, first, values_.size(), values_.data());
      statistics.add(values_);
    }
    return statistics;
  }

  std::size_t done_bytes_ = 0;
  std::shared_ptr<void> buffer_ = detail::allocate(detail::kBlockBytes);
  std::vector<double> values_;
};

std::size_t characters_in(const std::string& text) {
  return static_cast<std::size_t>(
      std::count_if(text.begin(), text.end(), [](char c) { return (c & 0xc0) != 0x80; }));
}

void print_table(const std::vector<Row>& rows) {
  constexpr std::size_t kWidest = 80;  // One long name does not widen every line.
  constexpr std::size_t kTextColumns = 3;
  std::array<std::size_t, 5> widths{};
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], std::min(characters_in(row[i]), kWidest));
  }
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - std::min(widths[i], characters_in(row[i])), ' ');
      std::cout << (i < kTextColumns ? row[i] + padding : padding + row[i])
                << (i + 1 < row.size() ? "  " : "\n");
    }
  }
}

}  // namespace

void inspect(const InspectArguments& arguments) {
  const detail::Archive archive("inspect", arguments.file);
  Inspector inspector(archive);
  std::vector<Row> rows{{"tensor", "dtype", "shape", "norm", "non-finite"}};
  for (const detail::StoredTensor& tensor : archive.tensors) rows.push_back(inspector.describe(tensor));
  inspector.bar.erase();

  print_table(rows);
  std::cout << fmt::format("\ntensors: {}\nbytes: {}\n", archive.tensors.size(), inspector.total_bytes);
  if (archive.is_checkpoint()) std::cout << "checkpoint: format " << archive.format() << '\n';
  const Metadata metadata = detail::user_metadata(archive.metadata);
  std::cout << (metadata.empty() ? "metadata: none\n" : "metadata:\n");
  for (const auto& [key, value] : metadata)
    std::cout << "  " << printable(key) << ": " << printable(value) << '\n';
  if (!inspector.errors.empty()) {
    std::cout << "checksums: failed\n";
    throw DamagedFileError(inspector.errors.front());
  }
  std::cout << "checksums: " << (archive.has_checksums ? "ok" : "none") << '\n';
}

}  // namespace optx::cli
