#include <iostream>

#include "cli/commands.hpp"

namespace optx::cli {

void check(const CheckArguments& arguments) {
  const Config resolved = arguments.config.load().resolved();
  std::cout << (arguments.json ? resolved.to_json() : resolved.to_yaml());
}

}  // namespace optx::cli
