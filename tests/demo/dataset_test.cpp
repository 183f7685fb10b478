#include "dataset.hpp"

#include <zlib.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "support/catch.hpp"

namespace {

using namespace std::string_literals;
using Labels = std::vector<std::uint8_t>;

template <class Load>
std::string error_of(Load load) {
  try {
    load();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return "no error";
}

void write_gzip(const std::string& path, const std::string& bytes) {
  gzFile file = gzopen(path.c_str(), "wb");
  gzwrite(file, bytes.data(), bytes.size());
  gzclose(file);
}

std::string idx(const std::vector<std::uint32_t>& shape, const std::string& values) {
  std::string bytes = "\0\0\x08"s + static_cast<char>(shape.size());
  for (std::uint32_t size : shape) {
    for (int shift : {24, 16, 8, 0}) bytes += static_cast<char>(size >> shift);
  }
  return bytes + values;
}

const std::string test_images = "idx/t10k-images-idx3-ubyte.gz";

void write_idx_folder() {
  std::filesystem::create_directory("idx");
  write_gzip("idx/train-images-idx3-ubyte.gz", idx({2, 1, 2}, "\0\xFF\x33\0"s));
  write_gzip("idx/train-labels-idx1-ubyte.gz", idx({2}, "\1\0"s));
  write_gzip(test_images, idx({1, 1, 2}, "ab"));
  write_gzip("idx/t10k-labels-idx1-ubyte.gz", idx({1}, "\2"));
}

demo::Dataset load_text(const std::string& text) {
  std::ofstream("digits.csv") << text;
  return demo::load_digits("digits.csv");
}

std::string digit_row(const std::string& pixel, int label) {
  std::string row;
  for (int i = 0; i < 64; ++i) row += pixel + ",";
  return row + std::to_string(label);
}

}  // namespace

TEST_CASE("IDX files become scaled pixels and labels") {
  write_idx_folder();
  const demo::Dataset data = demo::load_idx("idx");
  CHECK(data.train.pixels == std::vector<float>{0, 1, 0.2F, 0});
  CHECK(data.train.labels == Labels{1, 0});
  CHECK(data.classes() == 3);
}

TEST_CASE("a bad IDX file is refused with the cause") {
  const auto check_refused = [](const std::string& cause) {
    const std::string message = error_of([] { demo::load_idx("idx"); });
    INFO(message << " should hold: " << cause);
    CHECK(message.find(cause) != std::string::npos);
  };
  const std::pair<std::string, std::string> cases[] = {
      {"", "expected 4 bytes of an IDX header, got 0"},
      {idx({2}, "ab"), "got 0x00000801"},
      {idx({0, 1, 2}, ""), "got the shape [0, 1, 2]"},
      {idx({1U << 31, 1U << 31, 4}, "ab"), "1 GiB"},
      {idx({1, 1, 2}, "a"), "expected 2 bytes of values, got 1"},
      {idx({1, 1, 2}, "abc"), "got more"},
      {idx({2, 1, 2}, "abcd"), "a label for each of 2 images, got 1"},
      {idx({1, 1, 3}, "abc"), "test images of 2 pixels"},
  };
  write_idx_folder();
  for (const auto& [bytes, cause] : cases) {
    write_gzip(test_images, bytes);
    check_refused(cause);
  }
  write_idx_folder();
  std::filesystem::resize_file(test_images, std::filesystem::file_size(test_images) - 3);
  check_refused(test_images + ": unexpected end of file");
  std::filesystem::remove(test_images);
  check_refused(test_images + ": cannot open");
}

TEST_CASE("every fifth digit is held out, however the lines end") {
  for (const std::string ending : {"\n", "\r\n", "\n\n"}) {
    std::string text = "\xEF\xBB\xBF";
    for (int label = 0; label < 7; ++label) text += digit_row("4", label) + ending;
    const demo::Dataset data = load_text(text);
    CHECK(data.test.labels == Labels{0, 5});
    CHECK(data.train.labels == Labels{1, 2, 3, 4, 6});
    CHECK(data.test.pixels == std::vector<float>(128, 0.25F));
  }
}

TEST_CASE("a bad row of digits is refused with its line") {
  const std::pair<std::string, std::string> cases[] = {
      {"", "digits.csv: expected at least 5 rows, got 0"},
      {"\n1;2", "digits.csv, line 2: expected 65 fields between commas, got 1"},
      {digit_row("1.5", 0), "digits.csv, line 1: expected an integer from 0 to 16, got '1.5'"},
      {digit_row("1", 10), "digits.csv, line 1: expected an integer from 0 to 9, got '10'"},
  };
  for (const auto& bad : cases) CHECK(error_of([&] { load_text(bad.first); }) == bad.second);
}

TEST_CASE("an epoch's batches hold each example once and can be asked for in any order") {
  demo::Examples examples{.features = 1};
  for (std::uint8_t i = 0; i < 10; ++i) examples.add(std::vector<float>(1, i), i);
  demo::Batches batches(examples, 4);
  REQUIRE(batches.per_epoch() == 3);

  Labels seen;
  for (std::int64_t step : {0, 1, 2}) {
    const demo::Examples batch = batches.at(step);
    CHECK(std::ranges::equal(batch.pixels, batch.labels));
    seen.insert(seen.end(), batch.labels.begin(), batch.labels.end());
  }
  CHECK(std::ranges::is_permutation(seen, examples.labels));
  CHECK(batches.at(0).labels != batches.at(3).labels);
  CHECK(batches.at(7).labels == demo::Batches(examples, 4).at(7).labels);
}
