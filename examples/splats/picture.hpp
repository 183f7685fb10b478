#pragma once

#include <array>
#include <filesystem>
#include <vector>

namespace splats {

/// Red, green and blue, from 0 to 1.
using Color = std::array<float, 3>;

struct Picture {
  Picture(int columns, int rows)
      : width(columns), height(rows), pixels(static_cast<std::size_t>(columns) * rows) {}

  Color& at(int x, int y) { return pixels[static_cast<std::size_t>(y) * width + x]; }
  const Color& at(int x, int y) const { return pixels[static_cast<std::size_t>(y) * width + x]; }

  int width;
  int height;
  std::vector<Color> pixels;
};

/// PNG, JPEG and others, of at most 4,096 pixels a side.
Picture read_picture(const std::filesystem::path& file);
void write_png(const std::filesystem::path& file, const Picture& picture);

/// A sun over hills, for a run without a file.
Picture sample_picture();

/// The peak signal-to-noise ratio, in decibels.
double likeness(const Picture& a, const Picture& b);

}  // namespace splats
