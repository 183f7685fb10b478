// The subcommands, one a file. Only main.cpp includes CLI11, which is slow to compile.
#pragma once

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
};
void check(const CheckArguments& arguments);

struct ScheduleArguments {
  ConfigArguments config;
  std::string steps, svg, csv;
};
void schedule(const ScheduleArguments& arguments);

}  // namespace optx::cli
