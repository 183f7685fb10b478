#include <iostream>
#include <sstream>

#include "cli/commands.hpp"
#include "io/messages.hpp"

namespace optx::cli {

void check(const CheckArguments& arguments) {
  const Config resolved = arguments.config.load().resolved();
  // That text has its control characters escaped, but keeps any bytes that are not UTF-8.
  std::istringstream lines(arguments.json ? resolved.to_json() : resolved.to_yaml());
  for (std::string line; std::getline(lines, line);) std::cout << detail::printable(line) << '\n';
}

}  // namespace optx::cli
