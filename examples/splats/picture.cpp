#include "picture.hpp"

#include <stb_image.h>
#include <stb_image_write.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <stdexcept>

namespace splats {

Picture read_picture(const std::filesystem::path& file) {
  constexpr int kLongestSide = 4096;
  int width = 0, height = 0, channels = 0;
  if (stbi_info(file.c_str(), &width, &height, &channels) != 0 && std::max(width, height) > kLongestSide)
    throw std::runtime_error(file.string() + ": expected at most 4096 pixels a side, got " +
                             std::to_string(std::max(width, height)));
  const std::unique_ptr<stbi_uc[], void (*)(void*)> bytes(
      stbi_load(file.c_str(), &width, &height, &channels, 3), stbi_image_free);
  if (!bytes || width < 1 || height < 1)
    throw std::runtime_error(file.string() + ": expected a picture, such as a PNG or a JPEG");
  Picture picture(width, height);
  for (std::size_t i = 0; i < 3 * picture.pixels.size(); ++i)
    picture.pixels[i / 3][i % 3] = static_cast<float>(bytes[i]) / 255;
  return picture;
}

void write_png(const std::filesystem::path& file, const Picture& picture) {
  std::vector<unsigned char> bytes;
  for (const Color& pixel : picture.pixels) {
    for (const float value : pixel)
      bytes.push_back(static_cast<unsigned char>(std::lround(255 * std::clamp(value, 0.0F, 1.0F))));
  }
  if (stbi_write_png(file.c_str(), picture.width, picture.height, 3, bytes.data(), 0) == 0)
    throw std::runtime_error(file.string() + ": cannot write the picture");
}

Picture sample_picture() {
  constexpr int kSide = 128;
  Picture picture(kSide, kSide);
  for (int row = 0; row < kSide; ++row) {
    for (int column = 0; column < kSide; ++column) {
      const float x = static_cast<float>(column) / kSide, y = static_cast<float>(row) / kSide;
      Color& pixel = picture.at(column, row) = {0.3F + 0.9F * y, 0.4F + 0.3F * y, 0.9F - 0.8F * y};
      if (std::hypot(x - 0.65F, y - 0.35F) < 0.15F) pixel = {1, 0.9F, 0.4F};
      if (y > 0.55F + 0.08F * std::sin(9 * x)) pixel = {0.25F, 0.3F, 0.45F};
      if (y > 0.72F + 0.06F * std::cos(6 * x)) pixel = {0.15F, 0.45F + 0.12F * std::sin(40 * (x + y)), 0.2F};
    }
  }
  return picture;
}

double likeness(const Picture& a, const Picture& b) {
  double squares = 0;
  for (std::size_t i = 0; i < 3 * a.pixels.size(); ++i)
    squares += std::pow(a.pixels[i / 3][i % 3] - b.pixels[i / 3][i % 3], 2);
  return -10 * std::log10(squares / static_cast<double>(3 * a.pixels.size()));
}

}  // namespace splats
