// The subcommands, one a file. Only main.cpp includes CLI11, which is slow to compile.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "optx/config.hpp"

namespace optx::cli {

struct ConfigArguments {
  std::string file, base;
  std::vector<std::string> assignments;

  Config load() const {
    Config config = load_config(file);
    if (!base.empty()) config = config.over(load_config(base));
    for (const std::string& assignment : assignments) config = config.with(assignment);
    return config;
  }
};

struct CheckArguments {
  ConfigArguments config;
  bool json = false;
  /// The file of parameters to explain a step on.
  std::optional<std::string> explain;
};
void check(const CheckArguments& arguments);

struct ScheduleArguments {
  ConfigArguments config;
  std::string steps, svg, csv;
};
void schedule(const ScheduleArguments& arguments);

struct InspectArguments {
  std::string file;
};
void inspect(const InspectArguments& arguments);

struct VocabularyArguments {
  std::optional<std::string> file;
  std::string format, spelling;
};

struct RemapArguments {
  std::string old_file, new_file;
  std::vector<std::string> tensors;
  VocabularyArguments old_row_vocab, new_row_vocab, old_col_vocab, new_col_vocab;
  std::string vocab_format;
  /// The whole numbers as they were typed, by flag.
  std::map<std::string, std::optional<std::string>> numbers;
  std::string fill = "0";
};
void remap(const RemapArguments& arguments);

}  // namespace optx::cli
