#pragma once

#include <cstddef>
#include <optx/optx.hpp>
#include <utility>

#include "dataset.hpp"

namespace demo {

/// The parameters of logits = dense(relu(dense(x))): the layers "hidden" and "output", each with a "kernel"
/// and a "bias".
optx::Tree init_network(std::size_t features, std::size_t hidden, std::size_t classes, optx::DType dtype,
                        unsigned seed = 0);

/// The batch's mean cross-entropy, and its gradient for each parameter.
std::pair<double, optx::Tree> loss_and_gradients(const optx::Tree& stored, const Examples& batch);

/// The fraction of the examples whose label gets the largest logit.
double accuracy(const optx::Tree& stored, const Examples& examples);

}  // namespace demo
