// Every C++ or Python block of the manual must be quoted from a program that the tests build and run, and
// every YAML block must be a config that trains.

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optx/config.hpp>
#include <sstream>
#include <string>
#include <vector>

#include "support/catch.hpp"

namespace {

namespace fs = std::filesystem;
using Lines = std::vector<std::string>;

Lines trimmed_lines(std::istream&& input) {
  Lines lines;
  for (std::string line; std::getline(input, line);) {
    line.erase(0, line.find_first_not_of(" \t"));
    line.erase(line.find_last_not_of(" \t\r") + 1);
    lines.push_back(line);
  }
  return lines;
}

std::vector<fs::path> files_in(const fs::path& folder, const std::string& extension) {
  std::vector<fs::path> files;
  if (!fs::exists(folder)) return files;
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() == extension) files.push_back(entry.path());
  }
  return files;
}

/// The line numbers of the page's code blocks that are not a run of lines from one of the programs.
std::vector<std::ptrdiff_t> unquoted_blocks(const Lines& page, const std::vector<Lines>& programs) {
  std::vector<std::ptrdiff_t> numbers;
  for (auto fence = page.begin(); fence != page.end(); ++fence) {
    if (!fence->starts_with("```cpp") && !fence->starts_with("```c++") && !fence->starts_with("```python"))
      continue;
    const auto end = std::find(fence + 1, page.end(), "```");
    const bool quoted = std::ranges::any_of(programs, [&](const Lines& program) {
      return std::search(program.begin(), program.end(), fence + 1, end) != program.end();
    });
    if (!quoted) numbers.push_back(fence - page.begin() + 1);
  }
  return numbers;
}

}  // namespace

TEST_CASE("a block is quoted only if its lines are whole and adjacent") {
  const Lines program = trimmed_lines(std::istringstream("  a();\n  b();\n  c();\n"));
  const Lines page = trimmed_lines(std::istringstream(
      "```cpp\na();\nb();\n```\n```cpp\na();\nc();\n```\n```sh\nls\n```\n  ```cpp\n  b()\n  ```\n"));
  CHECK(unquoted_blocks(page, {program}) == std::vector<std::ptrdiff_t>{5, 12});
}

TEST_CASE("every code block of the manual is quoted from an example or the demo") {
  const fs::path root = OPTX_SOURCE_DIR;
  std::vector<Lines> programs;
  for (const char* folder : {"docs/examples", "examples/adaptors", "examples/cuda", "examples/demo",
                             "examples/fine_tune", "examples/splats"}) {
    for (const char* extension : {".cpp", ".hpp", ".py"}) {
      for (const fs::path& file : files_in(root / folder, extension))
        programs.push_back(trimmed_lines(std::ifstream(file)));
    }
  }
  for (const fs::path& folder : {root, root / "docs"}) {
    for (const fs::path& page : files_in(folder, ".md")) {
      const std::vector<std::ptrdiff_t> lines = unquoted_blocks(trimmed_lines(std::ifstream(page)), programs);
      CAPTURE(page, lines);
      CHECK(lines.empty());
    }
  }
}

TEST_CASE("every config in the manual lowers a parameter whose gradient is positive") {
  int configs = 0;
  for (const fs::path& file : files_in(fs::path(OPTX_SOURCE_DIR) / "docs", ".md")) {
    std::ifstream page(file);
    for (std::string line; std::getline(page, line);) {
      if (!line.starts_with("```yaml")) continue;
      std::string text;
      while (std::getline(page, line) && !line.starts_with("```")) text += line + '\n';
      CAPTURE(file, text);
      const optx::GradientTransformation tx = optx::build_optimizer(optx::parse_config(text));
      optx::Tree params;
      params["encoder"]["kernel"] = 1.0;
      params["embedding"] = 1.0;
      const optx::Tree grads = params;
      optx::State state = tx.init(params);
      for (int step = 0; step < 2; ++step) tx.step(params, grads, state);  // A warm-up starts at zero.
      CHECK(params["embedding"].tensor().item() < 1);
      ++configs;
    }
  }
  CHECK(configs > 0);
}
