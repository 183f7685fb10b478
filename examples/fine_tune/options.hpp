#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace fine_tune {

struct Options {
  std::filesystem::path model;
  std::vector<std::filesystem::path> texts;
  std::filesystem::path output = "fine-tuned";
  std::vector<std::string> new_tokens{"optx", "libtorch", "xtensor"};
  std::int64_t updates = 30;
};

/// Exits after a mistake or --help.
Options parse_options(int argc, char** argv);

}  // namespace fine_tune
