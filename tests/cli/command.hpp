#pragma once

#include <cstdlib>

#include "support/folder.hpp"

namespace optx::test {

struct Outcome {
  bool succeeded;
  std::string out, err;
};

/// Runs `optx arguments` in `folder`.
inline Outcome run_optx(const Folder& folder, const std::string& arguments) {
  const std::string line =
      "cd '" + folder.path().string() + "' && '" OPTX_COMMAND "' " + arguments + " >out 2>err";
  return {std::system(line.c_str()) == 0, read_text(folder.path() / "out"), read_text(folder.path() / "err")};
}

}  // namespace optx::test
