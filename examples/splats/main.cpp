// Fits a picture with Gaussians that are split, pruned and reset on the way, as in Gaussian splatting (Kerbl
// et al. 2023, arXiv:2308.04079).

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <optx/optx.hpp>
#include <random>

#include "gaussians.hpp"

namespace splats {
namespace {

struct Options {
  std::optional<std::filesystem::path> picture;
  std::filesystem::path output = "splats.png";
  std::optional<std::filesystem::path> checkpoint;
  std::int64_t steps = 3000;
};

constexpr std::int64_t kRound = 200;

std::vector<Gaussian> first_grid(const Picture& target) {
  const int spacing = std::max(target.width, target.height) / 10 + 1;
  const float log_size = std::log(static_cast<float>(spacing) * 0.56F);
  std::vector<Gaussian> gaussians;
  for (int y = 0; y < target.height; y += spacing) {
    for (int x = 0; x < target.width; x += spacing)
      gaussians.push_back(
          {{static_cast<float>(x), static_cast<float>(y)}, {log_size, log_size}, {1, 0}, target.at(x, y)});
  }
  return gaussians;
}

/// A step sees one square, as a camera sees part of a scene. It depends on the step alone.
Window window_at(std::int64_t step, const Picture& target) {
  constexpr int kSide = 64;
  std::mt19937 random(static_cast<std::uint32_t>(step));
  const auto start = [&](int extent) {
    return static_cast<int>(random() % (extent + kSide - 1)) - kSide + 1;
  };
  const int left = start(target.width), top = start(target.height);
  return {std::max(left, 0), std::max(top, 0), std::min(left + kSide, target.width),
          std::min(top + kSide, target.height)};
}

float quantile(std::vector<float> values, std::size_t numerator, std::size_t denominator) {
  std::ranges::sort(values);
  return values[values.size() * numerator / denominator];
}

/// Drops the faintest Gaussians, and halves the third whose means are pulled hardest. Returns where each was.
std::vector<std::int64_t> split_and_prune(std::vector<Gaussian>& gaussians,
                                          const optx::Tensor& mean_squares) {
  const std::span<const float> squares = mean_squares.values<float>();
  std::vector<float> pull, light;
  for (const Gaussian& gaussian : gaussians) {
    pull.push_back(squares[2 * pull.size()] + squares[2 * pull.size() + 1]);
    light.push_back(gaussian.alpha() * std::hypot(gaussian.color[0], gaussian.color[1], gaussian.color[2]) *
                    std::exp(gaussian.log_size[0] + gaussian.log_size[1]));
  }
  const float hard = quantile(pull, 2, 3), faint = quantile(light, 1, 30);

  std::vector<Gaussian> next;
  std::vector<std::int64_t> from;
  for (std::size_t i = 0; i < gaussians.size(); ++i) {
    Gaussian gaussian = gaussians[i];
    if (light[i] < faint) continue;
    if (pull[i] > hard) {
      const std::size_t longer = gaussian.log_size[0] > gaussian.log_size[1] ? 0 : 1;
      const float shift = 0.7F * std::exp(gaussian.log_size[longer]);
      const auto [cosine, sine] = gaussian.rotation;
      const float dx = shift * (longer == 0 ? cosine : -sine), dy = shift * (longer == 0 ? sine : cosine);
      gaussian.log_size[longer] -= std::log(1.6F);
      next.emplace_back(gaussian).mean = {gaussian.mean[0] - dx, gaussian.mean[1] - dy};
      gaussian.mean = {gaussian.mean[0] + dx, gaussian.mean[1] + dy};
    }
    next.push_back(gaussian);
    from.resize(next.size(), static_cast<std::int64_t>(i));
  }
  gaussians = std::move(next);
  return from;
}

void fit(const Options& options) {
  const Picture target = options.picture ? read_picture(*options.picture) : sample_picture();
  const Window whole{0, 0, target.width, target.height};
  const auto rate = optx::cosine_decay_schedule(0.02, options.steps);
  const auto factors = optx::PerLeaf<double>::patterns({{"mean", 8}, {"color", 0.5}, {"", 1}});
  const optx::GradientTransformation tx =
      optx::lazy_rows(optx::chain(optx::adam(rate, {.b2 = 0.99}), optx::scale_per_leaf(factors)));

  std::vector<Gaussian> gaussians = first_grid(target);
  const optx::TreeRef params = optx::columns(gaussians);
  std::optional<optx::CheckpointManager> manager;
  if (options.checkpoint) manager.emplace(*options.checkpoint);
  if (const auto shapes = manager ? manager->load_shapes() : std::nullopt)
    gaussians.resize(shapes->at("mean")[0]);
  optx::State state = tx.init(params);
  const auto resumed = manager ? manager->restore(params, state) : std::nullopt;
  if (resumed) std::printf("resumed after step %lld\n", static_cast<long long>(resumed->step));

  std::vector<Gaussian> grads;
  for (std::int64_t step = resumed ? resumed->step + 1 : 1; step <= options.steps; ++step) {
    const Window window = window_at(step, target);
    grads.resize(gaussians.size());
    backpropagate(window, target, gaussians, grads);
    tx.step(params, optx::only_rows(optx::columns(grads), visible_in(window, gaussians)), state);
    optx::projection_l2_sphere_in_place(params["rotation"], 1, {.axes = {-1}});
    if (step % kRound != 0) continue;

    std::printf("step %lld: %zu Gaussians, %.1f dB\n", static_cast<long long>(step), gaussians.size(),
                likeness(render(whole, gaussians), target));
    std::fflush(stdout);
    if (3 * step <= 2 * options.steps && gaussians.size() < target.pixels.size() / 8) {
      const auto from = split_and_prune(gaussians, state.find<optx::ScaleByAdamState>().nu["mean"].tensor());
      optx::CarryOptions changes{.rows = {{.pattern = "", .indices = from}}};
      if (step == 3 * kRound) {  // Those that are needed come back.
        for (Gaussian& gaussian : gaussians) gaussian.opacity = std::min(gaussian.opacity, -1.0F);
        changes.exclude = {"opacity"};
      }
      optx::State next = tx.init(params);
      optx::carry_state(state, next, changes);
      state = std::move(next);
    }
    if (manager) manager->save(step, params, state);
  }
  const Picture result = render(whole, gaussians);
  write_png(options.output, result);
  std::printf("wrote %s: %.1f dB\n", options.output.c_str(), likeness(result, target));
}

}  // namespace
}  // namespace splats

int main(int argc, char** argv) {
  splats::Options options;
  CLI::App app("Fits a picture with 2-D Gaussians.", "./run splats");
  app.add_option("--picture", options.picture, "A PNG or a JPEG; by default a drawing of hills")
      ->check(CLI::ExistingFile);
  app.add_option("--checkpoint", options.checkpoint, "Save in this folder, and resume from it")
      ->type_name("DIR");
  app.option_defaults()->always_capture_default();
  app.add_option("--output", options.output, "The PNG to write");
  app.add_option("--steps", options.steps, "Each sees 64 by 64 pixels")->check(CLI::Range(1, 10'000'000));
  CLI11_PARSE(app, argc, argv);
  try {
    splats::fit(options);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "splats: %s\n", error.what());
    return 1;
  }
}
