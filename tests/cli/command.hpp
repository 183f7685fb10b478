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
#ifdef _WIN32
  const auto wide = [](const std::string& text) { return std::filesystem::path(text).wstring(); };
  const std::wstring line = L"cd /d \"" + folder.path().wstring() + L"\" && " +
                            std::filesystem::absolute(OPTX_COMMAND).wstring() +
                            wide(" " + arguments + " >out 2>err");
  const int status = _wsystem(line.c_str());
#else
  const std::string line =
      "cd '" + folder.path().string() + "' && '" OPTX_COMMAND "' " + arguments + " >out 2>err";
  const int status = std::system(line.c_str());
#endif
  const auto lines_of = [&](const char* name) {
    std::ostringstream text;
    text << std::ifstream(folder.path() / name).rdbuf();
    return text.str();
  };
  return {status == 0, lines_of("out"), lines_of("err")};
}

}  // namespace optx::test
