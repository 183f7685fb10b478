// The demo's network as plain kernels: each is called once for every value that it writes.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define DEMO_ON_GPU __device__
#else
#define DEMO_ON_GPU
#endif

namespace demo {

/// A matrix, or with its strides swapped its transpose.
struct Strided {
  const float* values;
  std::size_t row_stride;
  std::size_t column_stride;

  DEMO_ON_GPU float operator()(std::size_t row, std::size_t column) const {
    return values[row * row_stride + column * column_stride];
  }
};

/// out = a b + bias, and then 0 wherever `gate` is not above 0. A gate of `out` itself makes that a ReLU.
struct Product {
  Strided a;
  Strided b;
  std::size_t depth;
  std::size_t columns;
  const float* bias;
  const float* gate;
  float* out;

  DEMO_ON_GPU void operator()(std::size_t i) const {
    float sum = bias != nullptr ? bias[i % columns] : 0;
    for (std::size_t k = 0; k < depth; ++k) sum += a(i / columns, k) * b(k, i % columns);
    out[i] = sum;
    if (gate != nullptr && gate[i] <= 0) out[i] = 0;
  }
};

/// For one example, its share of the mean cross-entropy. Its logits become their gradient.
struct CrossEntropy {
  const std::uint8_t* labels;
  std::size_t examples;
  std::size_t classes;
  float* logits;
  float* losses;

  DEMO_ON_GPU void operator()(std::size_t example) const {
    float* const own = logits + example * classes;
    float largest = own[0];
    for (std::size_t k = 1; k < classes; ++k) largest = fmaxf(largest, own[k]);
    float total = 0;
    for (std::size_t k = 0; k < classes; ++k) total += expf(own[k] - largest);
    const float share = 1 / static_cast<float>(examples);
    losses[example] = share * (logf(total) + largest - own[labels[example]]);
    for (std::size_t k = 0; k < classes; ++k)
      own[k] = share * (expf(own[k] - largest) / total - (k == labels[example] ? 1.0F : 0.0F));
  }
};

}  // namespace demo
