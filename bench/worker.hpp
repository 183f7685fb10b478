// The C++ side of the protocol that contestants.py describes.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

namespace bench {

using Shape = std::vector<std::size_t>;

/// Makes one whole optimizer step on memory that it owns.
using Step = std::function<void()>;

/// Builds the step `name` on f32 leaves of these shapes, or an empty Step if it has none of that name.
using StepFactory = std::function<Step(const std::string& name, const std::vector<Shape>& shapes)>;

/// Answers the driver until standard input ends. `finish`, if any, waits for steps that were only queued.
void serve(const std::string& version, const StepFactory& make_step,
           const std::function<void()>& finish = {});

constexpr double learning_rate = 1e-3;
constexpr double weight_decay = 1e-4;
// Parameters and gradients are uniform between -limit and limit.
constexpr float parameter_limit = 1;
constexpr float gradient_limit = 0.01F;

}  // namespace bench
