#include "gaussians.hpp"

#include <algorithm>
#include <cmath>

namespace splats {
namespace {

/// The part of the window within 3 standard deviations of it.
Window reach(const Gaussian& gaussian, const Window& window) {
  const float radius = 3 * std::exp(std::ranges::max(gaussian.log_size));
  const auto within = [](float value, int low, int high) {
    return static_cast<int>(std::clamp(std::ceil(value), static_cast<float>(low), static_cast<float>(high)));
  };
  const auto [x, y] = gaussian.mean;
  return {within(x - radius, window.left, window.right), within(y - radius, window.top, window.bottom),
          within(x + radius, window.left, window.right), within(y + radius, window.top, window.bottom)};
}

/// One Gaussian at one pixel.
struct Sample {
  int x, y;
  /// From the mean: in pixels, and then in standard deviations along its own axes.
  float dx, dy, u, v;
  float weight;
};

template <class Visit>
void for_each_sample(const Gaussian& gaussian, const Window& window, Visit visit) {
  const Window part = reach(gaussian, window);
  const auto [cosine, sine] = gaussian.rotation;
  const float per_u = std::exp(-gaussian.log_size[0]), per_v = std::exp(-gaussian.log_size[1]);
  const float alpha = gaussian.alpha();
  for (int y = part.top; y < part.bottom; ++y) {
    for (int x = part.left; x < part.right; ++x) {
      const float dx = static_cast<float>(x) - gaussian.mean[0],
                  dy = static_cast<float>(y) - gaussian.mean[1];
      const float u = (cosine * dx + sine * dy) * per_u, v = (cosine * dy - sine * dx) * per_v;
      if (u * u + v * v < 9) visit(Sample{x, y, dx, dy, u, v, alpha * std::exp(-(u * u + v * v) / 2)});
    }
  }
}

}  // namespace

float Gaussian::alpha() const { return 1 / (1 + std::exp(-opacity)); }

std::vector<std::int64_t> visible_in(const Window& window, const std::vector<Gaussian>& gaussians) {
  std::vector<std::int64_t> visible;
  for (std::size_t i = 0; i < gaussians.size(); ++i) {
    const Window part = reach(gaussians[i], window);
    if (part.left < part.right && part.top < part.bottom) visible.push_back(static_cast<std::int64_t>(i));
  }
  return visible;
}

Picture render(const Window& window, const std::vector<Gaussian>& gaussians) {
  Picture picture(window.right - window.left, window.bottom - window.top);
  for (const Gaussian& gaussian : gaussians) {
    for_each_sample(gaussian, window, [&](const Sample& sample) {
      Color& pixel = picture.at(sample.x - window.left, sample.y - window.top);
      for (std::size_t k = 0; k < 3; ++k) pixel[k] += sample.weight * gaussian.color[k];
    });
  }
  return picture;
}

void backpropagate(const Window& window, const Picture& target, const std::vector<Gaussian>& gaussians,
                   std::vector<Gaussian>& grads) {
  const Picture drawn = render(window, gaussians);
  for (const std::int64_t i : visible_in(window, gaussians)) {
    const Gaussian& gaussian = gaussians[i];
    Gaussian& grad = grads[i] = {};
    const float cosine = gaussian.rotation[0], sine = gaussian.rotation[1], fading = 1 - gaussian.alpha();
    const float per_u = std::exp(-gaussian.log_size[0]), per_v = std::exp(-gaussian.log_size[1]);
    for_each_sample(gaussian, window, [&](const Sample& at) {
      float by_log_weight = 0;
      for (std::size_t k = 0; k < 3; ++k) {
        const float error = drawn.at(at.x - window.left, at.y - window.top)[k] - target.at(at.x, at.y)[k];
        grad.color[k] += error * at.weight;
        by_log_weight += error * at.weight * gaussian.color[k];
      }
      const float along_u = by_log_weight * at.u * per_u, along_v = by_log_weight * at.v * per_v;
      grad.mean[0] += along_u * cosine - along_v * sine;
      grad.mean[1] += along_u * sine + along_v * cosine;
      grad.log_size[0] += by_log_weight * at.u * at.u;
      grad.log_size[1] += by_log_weight * at.v * at.v;
      grad.rotation[0] -= along_u * at.dx + along_v * at.dy;
      grad.rotation[1] -= along_u * at.dy - along_v * at.dx;
      grad.opacity += by_log_weight * fading;
    });
  }
}

}  // namespace splats
