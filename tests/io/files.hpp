// Safetensors files made and taken apart by hand.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>

#include "optx/tree_view.hpp"
#include "support/catch.hpp"
#include "support/folder.hpp"

namespace optx::test {

inline std::string safetensors(const std::string& header, const std::string& data = "") {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), 8) + header + data;
}

inline std::string header_of(const std::filesystem::path& path) {
  const std::string bytes = read_text(path);
  std::uint64_t length = 0;
  std::memcpy(&length, bytes.data(), 8);
  return bytes.substr(8, length);
}

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

inline std::string replaced(std::string text, const std::string& from, const std::string& to) {
  REQUIRE(text.find(from) != std::string::npos);
  return text.replace(text.find(from), from.size(), to);
}

inline void flip_last_bit(const std::filesystem::path& path) {
  std::string bytes = read_text(path);
  bytes.back() ^= 1;
  std::ofstream(path, std::ios::binary) << bytes;
}

inline std::size_t files_in(const std::filesystem::path& folder) {
  return static_cast<std::size_t>(std::distance(std::filesystem::directory_iterator(folder), {}));
}

/// first, first + 1, ... in row-major order.
inline Tensor counting(const Shape& shape, double first = 0, DType dtype = DType::f32) {
  std::vector<double> values(shape.count());
  for (double& value : values) value = first++;
  return {Tensor(shape, values), dtype};
}

using Names = std::vector<std::string>;

}  // namespace optx::test
