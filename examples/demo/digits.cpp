#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>
#include <stdexcept>

#include "dataset.hpp"

namespace demo {
namespace {

constexpr std::size_t pixel_count = 64;
constexpr int brightest = 16;
constexpr int largest_label = 9;
constexpr std::size_t test_period = 5;

int read_field(std::istream& row, int largest, const std::string& place) {
  std::string field;
  std::getline(row, field, ',');
  std::istringstream text(field);
  int value = 0;
  if (char extra = 0; !(text >> value) || text >> extra || value < 0 || value > largest) {
    throw std::runtime_error(
        fmt::format("{}: expected an integer from 0 to {}, got '{:.20}'", place, largest, field));
  }
  return value;
}

void add_row(const std::string& line, const std::string& place, Examples& examples) {
  if (const std::size_t fields = std::ranges::count(line, ',') + 1; fields != pixel_count + 1) {
    throw std::runtime_error(
        fmt::format("{}: expected {} fields between commas, got {}", place, pixel_count + 1, fields));
  }
  std::istringstream row(line);
  std::array<float, pixel_count> image{};
  for (float& pixel : image) pixel = static_cast<float>(read_field(row, brightest, place)) / brightest;
  examples.add(image, static_cast<std::uint8_t>(read_field(row, largest_label, place)));
}

}  // namespace

Dataset load_digits(const std::string& file) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  std::ifstream input(file);
  if (!input) throw std::runtime_error(fmt::format("{}: cannot open the file", file));

  Dataset data{.train = {.features = pixel_count}, .test = {.features = pixel_count}};
  std::size_t rows = 0;
  std::string line;
  for (std::size_t number = 1; std::getline(input, line); ++number) {
    if (line.starts_with(byte_order_mark)) line.erase(0, byte_order_mark.size());
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    add_row(line, fmt::format("{}, line {}", file, number),
            rows++ % test_period == 0 ? data.test : data.train);
  }
  if (rows < test_period) {
    throw std::runtime_error(fmt::format("{}: expected at least {} rows, got {}", file, test_period, rows));
  }
  return data;
}

}  // namespace demo
