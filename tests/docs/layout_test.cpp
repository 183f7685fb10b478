// The folders of src/ keep the order that docs/architecture.md gives them.
#include <filesystem>
#include <fstream>
#include <map>
#include <regex>

#include "support/catch.hpp"

namespace {

namespace fs = std::filesystem;

const fs::path kSources = fs::path(OPTX_SOURCE_DIR) / "src";

/// Each folder's row in the table.
std::map<std::string, int> stated_rows() {
  std::ifstream page(fs::path(OPTX_SOURCE_DIR) / "docs/architecture.md");
  std::string line;
  while (std::getline(page, line) && !line.starts_with("| folder of `src/` |")) {
  }
  std::map<std::string, int> rows;
  const std::regex folder("`([a-z_/]+)/`");
  for (int row = 0; std::getline(page, line) && line.starts_with('|'); ++row) {
    const std::string cell = line.substr(0, line.find('|', 1));
    for (std::sregex_iterator each(cell.begin(), cell.end(), folder), end; each != end; ++each)
      rows[(*each)[1]] = row;
  }
  return rows;
}

}  // namespace

TEST_CASE("no file includes from a later folder, and no folder is crowded") {
  const std::map<std::string, int> rows = stated_rows();
  std::map<std::string, int> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(kSources)) {
    if (!entry.is_regular_file()) continue;
    const fs::path file = entry.path().lexically_relative(kSources);
    const std::string folder = file.parent_path().generic_string();
    CAPTURE(file.generic_string());
    REQUIRE(rows.contains(folder));
    CHECK(++files[folder] <= 32);
    std::ifstream text(entry.path());
    for (std::string line; std::getline(text, line);) {
      if (!line.starts_with("#include \"") || line.starts_with("#include \"optx/")) continue;
      CAPTURE(line);
      const std::size_t start = line.find('"') + 1;
      CHECK(rows.at(line.substr(start, line.rfind('/', line.rfind('"')) - start)) <= rows.at(folder));
    }
  }
  CHECK(files.size() == rows.size());
}
