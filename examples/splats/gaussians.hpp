// A picture as a sum of 2-D Gaussians, with the gradient of its squared error.
#pragma once

#include <cstdint>
#include <optx/fields.hpp>

#include "picture.hpp"

namespace splats {

struct Gaussian {
  std::array<float, 2> mean{};      ///< In pixels.
  std::array<float, 2> log_size{};  ///< Of the standard deviations along its own axes.
  std::array<float, 2> rotation{};  ///< The cosine and sine of its angle.
  Color color{};
  float opacity = 0;  ///< Before the sigmoid.
  OPTX_FIELDS(mean, log_size, rotation, color, opacity)

  float alpha() const;
};

/// The pixels from (left, top) up to (right, bottom).
struct Window {
  int left, top, right, bottom;
};

/// The indices of those that reach into the window.
std::vector<std::int64_t> visible_in(const Window& window, const std::vector<Gaussian>& gaussians);

Picture render(const Window& window, const std::vector<Gaussian>& gaussians);

/// Writes the gradients of the visible Gaussians, and leaves the others' as they are.
void backpropagate(const Window& window, const Picture& target, const std::vector<Gaussian>& gaussians,
                   std::vector<Gaussian>& grads);

}  // namespace splats
