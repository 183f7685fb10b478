#include "io/safetensors/flatten.hpp"

#include <unordered_set>

#include "io/json.hpp"
#include "io/safetensors/writer.hpp"
#include "support/messages.hpp"
#include "tensor/devices.hpp"
#include "tree/node.hpp"

namespace optx::detail {
namespace {

/// Names leaves by their paths.
class Flattener {
 public:
  explicit Flattener(std::string_view where) : where_(where) {}

  /// Adds the leaves below `node`, whose name is `name`, and returns its layout as JSON.
  std::string add(const Node& node, const std::string& name, std::size_t depth) {
    if (node.is_leaf()) return add_leaf(node.content(), name);
    if (depth >= kMaxFileDepth)
      fail(where_, "{}: expected a tree nested at most {} deep, got more", in_quotes(name), kMaxFileDepth);
    const bool is_list = node.container() == TreeKind::list;
    needs_layout = needs_layout || is_list || (node.size() == 0 && depth > 0);
    std::string layout;
    for (Node::Cursor child(node); child; child.next()) {
      const std::string key = child.key().text();
      needs_layout = needs_layout || key.find('/') != std::string::npos;
      if (!layout.empty()) layout += ',';
      if (!is_list) layout += json_string(where_, key) + ":";
      layout += add(child.node(), depth == 0 ? key : fmt::format("{}/{}", name, key), depth + 1);
    }
    return is_list ? "[" + layout + "]" : "{" + layout + "}";
  }

  std::vector<FileLeaf> leaves;
  /// True if splitting the names at "/" would not give the tree back.
  bool needs_layout = false;

 private:
  std::string add_leaf(const LeafContent& content, const std::string& path) {
    if (std::holds_alternative<RowSparseView>(content))
      fail(where_, "{}: expected a dense tensor, got a row-sparse one", in_quotes(path));
    const std::string name = unused_name(path, taken_);
    const auto* tensor = std::get_if<TensorView>(&content);
    needs_layout = needs_layout || tensor == nullptr || name != path;
    leaves.push_back({name, tensor != nullptr ? std::optional(*tensor) : std::nullopt});
    return tensor != nullptr ? json_string(where_, name) : "null";
  }

  std::string_view where_;
  std::unordered_set<std::string> taken_{"__metadata__"};
};

}  // namespace

std::string unused_name(const std::string& path, std::unordered_set<std::string>& taken) {
  std::string name = path;
  for (int copy = 2; !taken.insert(name).second; ++copy) name = fmt::format("{}~{}", path, copy);
  return name;
}

NamedLeaves named_leaves(std::string_view where, const TreeView& tree, const std::string& name) {
  Flattener flattener(where);
  std::string layout = flattener.add(Node(tree), name, 1);
  return {std::move(flattener.leaves), std::move(layout)};
}

FileContents tree_contents(std::string_view where, const TreeView& tree, const Metadata& metadata) {
  require_user_metadata(where, metadata);
  const Node root(tree);
  Flattener flattener(where);
  std::string layout = flattener.add(root, kRootLeafName, 0);
  FileContents contents{std::move(flattener.leaves), metadata};
  add_framework(contents.metadata);
  if (flattener.needs_layout || root.is_leaf()) {
    contents.metadata.emplace(kFormatKey, kFirstFormat);
    contents.metadata[kTreeKey] = std::move(layout);
  }
  return contents;
}

void write_contents(std::string_view function, const std::filesystem::path& path,
                    const FileContents& contents, bool with_checksums) {
  std::vector<TensorEntry> entries;
  std::vector<const TensorView*> sources;
  for (const auto& [name, memory] : contents.leaves) {
    if (!memory) continue;
    entries.push_back(TensorEntry::of(name, memory->dtype(), memory->shape()));
    sources.push_back(&*memory);
  }
  // A leaf of a GPU comes over whole, and makes room for the next.
  std::pair<const TensorView*, Tensor> fetched;
  const auto read = [&](const FilePiece& piece, void* buffer) {
    const TensorView* source = sources[piece.tensor];
    if (source->device().is_cpu()) return piece_of(*source, piece, buffer);
    if (fetched.first != source) {
      fetched = {};
      fetched = {source, copy_on(Device::cpu(), *source)};
    }
    return piece_of(fetched.second, piece, buffer);
  };
  write_safetensors(function, path, std::move(entries), contents.metadata, with_checksums, read);
}

}  // namespace optx::detail
