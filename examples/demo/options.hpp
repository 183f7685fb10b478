#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <optx/dtype.hpp>
#include <string>

namespace demo {

struct Options {
  std::optional<std::string> data;
  std::optional<std::string> config;
  std::optional<std::string> checkpoint;
  std::int64_t epochs = 40;
  std::size_t hidden = 256;
  std::size_t batch_size = 64;
  double learning_rate = 3e-3;
  /// Of the first weights.
  unsigned seed = 0;
  /// Of the parameters, and without a config of the moments too.
  optx::DType dtype = optx::DType::f32;
};

/// Reads the command line. Exits after printing the help or what is wrong with a flag.
Options parse_options(int argc, char** argv);

}  // namespace demo
