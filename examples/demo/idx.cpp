#include <fmt/format.h>
#include <fmt/ranges.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <memory>
#include <stdexcept>
#include <utility>

#include "dataset.hpp"

namespace demo {
namespace {

using Bytes = std::vector<std::uint8_t>;

class GzipFile {
 public:
  explicit GzipFile(std::string path) : path_(std::move(path)), file_(gzopen(path_.c_str(), "rb"), gzclose) {
    if (!file_) fail("cannot open the file");
  }

  /// Reads up to `count` bytes. Memory grows with what the file holds, not with what is asked for.
  Bytes read_some(std::size_t count) {
    Bytes bytes;
    std::array<std::uint8_t, 1 << 16> chunk{};
    while (bytes.size() < count) {
      const int got = gzread(file_.get(), chunk.data(), std::min(chunk.size(), count - bytes.size()));
      int status = Z_OK;
      // zlib's message starts with the path.
      if (const char* message = gzerror(file_.get(), &status); status != Z_OK)
        throw std::runtime_error(message);
      if (got <= 0) break;
      bytes.insert(bytes.end(), chunk.begin(), chunk.begin() + got);
    }
    return bytes;
  }

  Bytes read(std::size_t count, std::string_view what) {
    Bytes bytes = read_some(count);
    if (bytes.size() < count) fail(fmt::format("expected {} bytes of {}, got {}", count, what, bytes.size()));
    return bytes;
  }

  std::uint32_t read_big_endian() {
    std::uint32_t value = 0;
    for (std::uint8_t byte : read(sizeof value, "an IDX header")) value = value << 8 | byte;
    return value;
  }

  [[noreturn]] void fail(std::string_view problem) const {
    throw std::runtime_error(fmt::format("{}: {}", path_, problem));
  }

 private:
  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

struct IdxArray {
  std::vector<std::size_t> shape;
  Bytes values;
};

IdxArray read_idx(const std::string& path, std::uint32_t rank) {
  constexpr std::uint32_t unsigned_bytes = 0x800;
  constexpr std::size_t largest_size = std::size_t{1} << 30;

  GzipFile file(path);
  if (const std::uint32_t magic = file.read_big_endian(); magic != unsigned_bytes + rank) {
    file.fail(fmt::format("expected an IDX array of bytes with rank {} (magic number {:#010x}), got {:#010x}",
                          rank, unsigned_bytes + rank, magic));
  }
  IdxArray array;
  std::size_t size = 1;
  while (array.shape.size() < rank) {
    array.shape.push_back(file.read_big_endian());
    size = std::min(size * array.shape.back(), largest_size + 1);
  }
  if (size == 0 || size > largest_size) {
    file.fail(fmt::format("expected from 1 byte to 1 GiB of values, got the shape [{}]",
                          fmt::join(array.shape, ", ")));
  }
  array.values = file.read(size, "values");
  if (!file.read_some(1).empty()) file.fail(fmt::format("expected {} bytes of values, got more", size));
  return array;
}

Examples read_examples(const std::string& prefix) {
  const IdxArray images = read_idx(prefix + "-images-idx3-ubyte.gz", 3);
  const std::string label_file = prefix + "-labels-idx1-ubyte.gz";
  IdxArray labels = read_idx(label_file, 1);
  if (labels.shape[0] != images.shape[0]) {
    throw std::runtime_error(fmt::format("{}: expected a label for each of {} images, got {}", label_file,
                                         images.shape[0], labels.shape[0]));
  }
  Examples examples{.features = images.shape[1] * images.shape[2],
                    .pixels = {images.values.begin(), images.values.end()},
                    .labels = std::move(labels.values)};
  for (float& pixel : examples.pixels) pixel /= 255;
  return examples;
}

}  // namespace

Dataset load_idx(const std::string& folder) {
  Dataset data{.train = read_examples(folder + "/train"), .test = read_examples(folder + "/t10k")};
  if (data.test.features != data.train.features) {
    throw std::runtime_error(fmt::format("{}: expected test images of {} pixels, as in training, got {}",
                                         folder, data.train.features, data.test.features));
  }
  return data;
}

}  // namespace demo
