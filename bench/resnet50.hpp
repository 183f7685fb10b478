#pragma once

#include <cstddef>
#include <utility>
#include <vector>

namespace bench {

/// The shapes of ResNet-50's 25,557,032 parameters, in PyTorch's layout.
inline std::vector<std::vector<std::size_t>> resnet50_shapes() {
  std::vector<std::vector<std::size_t>> shapes;
  const auto convolution = [&](std::size_t inputs, std::size_t outputs, std::size_t size) {
    shapes.insert(shapes.end(), {{outputs, inputs, size, size}, {outputs}, {outputs}});
  };
  convolution(3, 64, 7);
  std::size_t channels = 64;
  std::size_t width = 64;
  for (const int blocks : {3, 4, 6, 3}) {
    convolution(channels, 4 * width, 1);
    for (int block = 0; block < blocks; ++block) {
      convolution(std::exchange(channels, 4 * width), width, 1);
      convolution(width, width, 3);
      convolution(width, 4 * width, 1);
    }
    width *= 2;
  }
  shapes.insert(shapes.end(), {{1000, channels}, {1000}});
  return shapes;
}

}  // namespace bench
