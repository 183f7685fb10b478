#include "optx/tree_file.hpp"

#include <thread>

#include "io/files.hpp"
#include "io/safetensors/header.hpp"

namespace optx::test {
namespace {

namespace fs = std::filesystem;

std::string scalar_entry(const std::string& name, int position) {
  return '"' + name + R"(":{"dtype":"U8","shape":[],"data_offsets":[)" + std::to_string(position) + "," +
         std::to_string(position + 1) + "]}";
}

Tree byte(int value) { return static_cast<std::uint8_t>(value); }

TEST_CASE("save_tree writes the format's bytes, widest dtype first and with nothing of its own") {
  const Folder folder;
  const fs::path path = folder.path() / "tree";
  save_tree(path, Tree{{"a.b", std::vector<bool>{true}}, {"dense", {{"w", counting({2}, 1)}}}},
            {.metadata = {{"format", "pt"}}});
  std::string header =
      R"({"__metadata__":{"format":"pt"},"a.b":{"dtype":"BOOL","shape":[1],"data_offsets":[8,9]},)"
      R"("dense/w":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}})";
  header.resize((header.size() + 7) / 8 * 8, ' ');
  CHECK(read_text(path) == safetensors(header, bytes_of<float>({1, 2}) + "\1"));
  CHECK(load_metadata(path) == Metadata{{"format", "pt"}});
  CHECK(files_in(folder.path()) == 1);
}

TEST_CASE("any tree comes back as it was") {
  Tree dtypes;
  for (int i = 0; i <= static_cast<int>(DType::c64); ++i) {
    const auto dtype = static_cast<DType>(i);
    Tensor tensor = Tensor::uninitialized(dtype, {3});
    std::memset(tensor.data(), 1, tensor.bytes());
    dtypes[to_string(dtype)] = tensor;
  }
  const std::vector<Tree> trees = {
      dtypes,
      Tree(),
      Tree::list(),
      1.5,
      absent,
      {{"empty", Tensor::zeros(DType::f32, {0, 3})},
       {"nan", std::nan("")},
       {"blocks", counting({3, 200'001})}},
      {{"dict", Tree()}, {"list", Tree::list()}, {"gone", absent}},
      {{"0", 1}, {"1", Tree::list({2, Tree::list({3, 4}), Tree{{"0", 5}}})}},
      {{"a/b", 1}, {"a", {{"b", 2}, {"b~2", 3}}}, {"/", 4}},
      {{"", {{"", 1}}}, {"größe 重み", 2}, {"\"\\\n", 3}, {std::string("a\0b", 3), 4}},
      {{"__metadata__", 1}},
  };
  const Folder folder;
  for (const Tree& tree : trees) {
    for (const bool checksums : {false, true}) {
      save_tree(folder.path() / "tree", tree, {.checksums = checksums});
      CHECK(load_tree(folder.path() / "tree") == tree);
      CHECK(load_metadata(folder.path() / "tree").empty());
    }
  }
}

TEST_CASE("column-major memory is saved as the same logical matrix") {
  const Folder folder;
  const std::vector<float> columns{1, 4, 2, 5, 3, 6};
  save_tree(folder.path() / "tree", TensorView(columns.data(), DType::f32, {2, 3}, {1, 2}));
  CHECK(load_tree(folder.path() / "tree") == Tree(counting({2, 3}, 1)));
}

TEST_CASE("load_tree takes what the format allows other writers") {
  const Folder folder;
  const std::string header = " {" + scalar_entry("a", 0) +
                             R"(,"__metadata__":null,"0/1":{"more":[{}],"shape":[1],"dtype":"F32",)"
                             R"("data_offsets":[1,5]},)" +
                             scalar_entry("a/b", 5) + "," + scalar_entry("x.y", 6) + "}\n";
  const fs::path path = folder.write("other", safetensors(header, "\7" + bytes_of<float>({2}) + "\10\11"));
  const Tree expected{{"a", byte(7)}, {"0", {{"1", counting({1}, 2)}}}, {"a/b", byte(8)}, {"x.y", byte(9)}};
  CHECK(load_tree(path) == expected);
}

TEST_CASE("load_tree reads chosen tensors") {
  const Folder folder;
  const fs::path path = folder.path() / "tree";
  save_tree(path, Tree{{"a", {{"x", 1}, {"y", 2}}}, {"ab", 3}, {"list", Tree::list({4, 5})}});
  CHECK(load_tree(path, {.only = {"a"}}) == Tree{{"a", {{"x", 1}, {"y", 2}}}});
  CHECK(load_tree(path, {.only = {"ab", "list/1"}}) == Tree{{"ab", 3}, {"list", Tree::list({absent, 5})}});
  CHECK(load_tree(path, {.filter = [](const auto& name) { return name.ends_with("y"); }}) ==
        Tree{{"a", {{"y", 2}}}});
  CHECK_REFUSED(load_tree(path, {.only = {"b"}}), "load_tree", "no tensor 'b'");

  const fs::path packed = folder.write(
      "packed",
      safetensors(R"({"q":{"dtype":"F4","shape":[2],"data_offsets":[0,1]},)" + scalar_entry("s", 1) + "}",
                  "\1\2"));
  CHECK_REFUSED(load_tree(packed), "'q'", "F4");
  CHECK(load_tree(packed, {.only = {"s"}}) == Tree{{"s", byte(2)}});
}

TEST_CASE("load_tree follows an index, and only if it is the file named") {
  const Folder folder;
  save_tree(folder.path() / "one", Tree{{"a", 1}, {"c", {{"d", 3}}}}, {.metadata = {{"format", "pt"}}});
  save_tree(folder.path() / "two", Tree{{"b", 2}});
  save_tree(folder.path() / "model.safetensors", Tree{{"newer", 4}});
  const auto index = [&](const std::string& map) {
    return folder.write("model.safetensors.index.json",
                        "\xef\xbb\xbf{\"metadata\": {\"total_size\": 12},\r\n\"weight_map\": " + map + "}");
  };
  const fs::path path = index(R"({"a": "one", "b": "two", "c/d": "one"})");
  CHECK(load_tree(path) == Tree{{"a", 1}, {"b", 2}, {"c", {{"d", 3}}}});
  CHECK(load_metadata(path) == Metadata{{"format", "pt"}});
  CHECK(load_tree(folder.path() / "model.safetensors") == Tree{{"newer", 4}});
  CHECK(load_tree(index(R"({"a": "one", "b": "lost"})"), {.only = {"a"}}) == Tree{{"a", 1}});
  CHECK_REFUSED(load_tree(path), "lost", "No such file");
  CHECK_REFUSED(load_tree(index(R"({"a": "two"})")), "'a'", "'two'", "lacks");
  CHECK_REFUSED(load_tree(index(R"({"a": "x/../one"})")), "within the index's folder");
  CHECK_REFUSED(load_tree(index(R"({"a": ")" + (folder.path() / "one").generic_string() + "\"}")), "within");
  CHECK_REFUSED(load_tree(index("null")), "weight_map");
}

TEST_CASE("a file that breaks the format is refused with the reason") {
  const auto one = [](const std::string& fields, std::size_t bytes) {
    return safetensors(R"({"w":{)" + fields + "}}", std::string(bytes, 'x'));
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "truncated"},
      {"version https://git-lfs", "not a safetensors file"},
      {safetensors("{}").substr(0, 9), "truncated"},
      {safetensors("[]"), "expected an object"},
      {safetensors("{"), "expected JSON"},
      {safetensors(std::string("{}\0x", 4)), "zero byte"},
      {safetensors("{\"\xff\":1}"), "UTF-8"},
      {safetensors("{}", "x"), "longer than its header says"},
      {safetensors(R"({"__metadata__":{"epoch":3}})"), "'epoch': expected a string, got 3"},
      {safetensors(R"({"__metadata__":{"optx.tree":"[1]"}})"), "optx.tree"},
      {safetensors("{" + scalar_entry("w", 0) + "," + scalar_entry("w", 1) + "}", "xx"), "'w' is repeated"},
      {safetensors(R"({"__metadata__":{"a":"1","b":"2","a":"3"}})"), "'a' is repeated"},
      {safetensors("{" + scalar_entry("v", 0) + "," + scalar_entry("w", 0) + "}", "x"), "overlaps"},
      {safetensors("{" + scalar_entry("w", 1) + "}", "xx"), "hole"},
      {safetensors("{" + scalar_entry(std::string(100'000, '/'), 0) + "}", "x"), "at most 256 parts"},
      {one(R"("x":)" + std::string(100'000, '['), 0), "at most 256 deep"},
      {one(R"("dtype":"F32","shape":[4],"data_offsets":[0,8])", 8), "expected 16 bytes for F32 [4], got 8"},
      {one(R"("dtype":"U8","shape":[1000000000000],"data_offsets":[0,1000000000000])", 8), "truncated"},
      {one(R"("dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,0])", 0), "overflows"},
      {one(R"("dtype":"U8","shape":[-1],"data_offsets":[0,1])", 1), "got -1"},
      {one(R"("dtype":"U8","shape":[1],"data_offsets":[1,0])", 1), "[begin, end]"},
      {one(R"("dtype":"U8","data_offsets":[0,1])", 1), "expected a shape"},
      {one(R"("dtype":"F33","shape":[],"data_offsets":[0,4])", 4), "'F33'"},
      {one(R"("dtype":"F4","shape":[1],"data_offsets":[0,1])", 1), "whole bytes"},
      {one(R"("dtype":"U8","shape":[1,1,1,1,1,1,1,1,1],"data_offsets":[0,1])", 1), "rank of at most 8"},
  };
  const Folder folder;
  for (const auto& each : cases)
    CHECK_REFUSED(load_tree(folder.write("bad.st", each.first)), "load_tree", "bad.st", each.second);
  CHECK_REFUSED(load_tree(folder.path()), "a folder");
}

TEST_CASE("a header or an index with too many entries is refused by its limit") {
  const auto repeated = [](const std::string& text, std::size_t count) {
    std::string result;
    while (count-- > 0) result += text;
    return result;
  };
  const Folder folder;
  const auto load = [&](const std::string& header) { load_tree(folder.write("big", safetensors(header))); };
  CHECK_REFUSED(load(R"({"__metadata__":{)" + repeated(R"("":"",)", (1 << 20) + 1)),
                "at most 1048576 metadata keys");
  CHECK_REFUSED(load(R"({"w":{"shape":[)" + repeated("1,", 1025)), "'w'", "at most 1024 numbers in shape");
  CHECK_REFUSED(load_tree(folder.write("index.json", "[" + repeated("0,", 1 << 21))),
                "at most 2097152 values");
  CHECK(error_of([&] { load("{\"w\":" + repeated("9", 10'000) + "}"); }).size() < 1000);
}

TEST_CASE("no header is written with more tensors than can be read") {
  const std::vector<detail::TensorEntry> tensors((1 << 20) + 1, {"w"});
  CHECK_REFUSED(detail::format_header("save_tree", tensors, {}), "at most 1048576 tensors");
}

TEST_CASE("a file of another format is refused with the usual causes") {
  const std::string pointer = "version https://git-lfs.github.com/spec/v1\nsize 12\n";
  const Folder folder;
  for (const std::string& bytes :
       std::vector<std::string>{"PK\3\4" + std::string(26, '\0'), "\x80\x02\x8a\x0al\xfc\x9c\x46\xf9",
                                pointer, "<!DOCTYPE html>\n<html>"}) {
    CHECK_REFUSED(load_tree(folder.write("model", bytes)), "not a safetensors file",
                  "safetensors.torch.save_file", "git lfs pull");
  }
  CHECK_REFUSED(load_tree(folder.write("index.json", pointer)), "Git LFS pointer");

  // The length 640 is written as a pickle starts.
  const std::string sound = safetensors("{}" + std::string(638, ' '));
  CHECK(load_tree(folder.write("model", sound)) == Tree());
  CHECK_REFUSED(load_tree(folder.write("model", sound.substr(0, 20))), "truncated");
}

TEST_CASE("a refused save_tree leaves the folder as it was") {
  const Folder folder;
  const fs::path path = folder.write("tree", "before");
  Tree deep = 1;
  for (int i = 0; i < 257; ++i) deep = Tree::list({deep});
  CHECK_REFUSED(save_tree(path, deep), "at most 256 deep");
  CHECK_REFUSED(save_tree(path, Tree{{"caf\xe9", 1}}), "UTF-8", "caf");
  CHECK_REFUSED(save_tree(path, Tree(), {.metadata = {{"optx.format", "2"}}}), "reserved");
  CHECK_REFUSED(save_tree(path, Tree{{"rows", RowSparse{std::vector{0}, counting({1}), 2}}}), "'rows'",
                "sparse");
  CHECK_REFUSED(save_tree(folder.path(), Tree()), "a folder");
  CHECK_REFUSED(save_tree(folder.path() / "no" / "tree", Tree()), "No such file");
  CHECK(read_text(path) == "before");
  CHECK(files_in(folder.path()) == 1);
}

#ifndef _WIN32
TEST_CASE("saving keeps a link and a private mode") {
  const Folder folder;
  const fs::path path = folder.write("tree", "before");
  fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("tree", folder.path() / "link");
  save_tree(folder.path() / "link", Tree(1));
  CHECK(load_tree(path) == Tree(1));
  CHECK(fs::status(path).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
}
#endif

TEST_CASE("saves to one path at once leave one of them whole") {
  const Folder folder;
  const auto save = [&](double first) {
    const Tree tree = counting({50'000}, first);
    for (int i = 0; i < 10; ++i) save_tree(folder.path() / "tree", tree);
  };
  std::thread other(save, 1);
  save(2);
  other.join();
  const Tree loaded = load_tree(folder.path() / "tree");
  CHECK((loaded == Tree(counting({50'000}, 1)) || loaded == Tree(counting({50'000}, 2))));
  CHECK(files_in(folder.path()) == 1);
}

}  // namespace
}  // namespace optx::test
