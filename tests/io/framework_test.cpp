#include "io/files.hpp"
#include "optx/tree_file.hpp"

namespace optx::test {

TEST_CASE("a saved tree names a framework for transformers, and its metadata comes back as it was given") {
  const Folder folder;
  const std::filesystem::path path = folder.path() / "model";
  for (const Metadata& given : {Metadata{}, {{"epoch", "3"}}, {{"format", "pt"}}, {{"format", "np"}}}) {
    save_tree(path, Tree{{"w", 1.0F}}, {.metadata = given});
    check_mentions(header_of(path),
                   {R"("format":")" + (given.contains("format") ? given.at("format") : "pt")});
    CHECK(load_metadata(path) == given);
  }
}

}  // namespace optx::test
