#include "io/safetensors/unflatten.hpp"

#include <algorithm>
#include <map>

#include "io/json.hpp"
#include "io/safetensors/flatten.hpp"
#include "support/messages.hpp"

namespace optx::detail {
namespace {

using Kind = JsonValue::Kind;

LoadedTensors load_tensors(const std::vector<const StoredTensor*>& chosen) {
  LoadedTensors loaded;
  std::vector<TensorTransfer> transfers;
  for (const StoredTensor* stored : chosen) {
    const LeafType type = stored->type();
    const auto added =
        loaded.emplace_hint(loaded.end(), stored->name, Tensor::uninitialized(type.dtype, type.shape));
    transfers.push_back({stored, added->second.view()});
  }
  read_tensors(transfers, Verification::while_reading);
  return loaded;
}

/// Builds a layout and moves tensors from `loaded` into it. The others become absent.
Tree from_layout(std::string_view where, std::string_view layout, LoadedTensors& loaded) {
  Tree root;
  std::vector<Tree*> open;
  scan_json(where, layout, [&](JsonPath path, const JsonValue& value) {
    Tree node = absent;
    if (value.is(Kind::object) || value.is(Kind::array)) {
      node = value.is(Kind::array) ? Tree::list() : Tree();
    } else if (value.is(Kind::string)) {
      if (auto taken = loaded.extract(value.text)) node = std::move(taken.mapped());
    } else if (!value.is(Kind::null)) {
      fail_damaged(where, "expected a container, a name or null, got {}", value.describe());
    }
    open.resize(path.size());
    if (path.empty()) {
      open.push_back(&(root = std::move(node)));
    } else if (path.back().in_array) {
      open.back()->push_back(std::move(node));
      open.push_back(&(*open.back())[path.back().index]);
    } else {
      open.push_back(&((*open.back())[path.back().key] = std::move(node)));
    }
  });
  return root;
}

/// Drops what holds no tensor; in a list it becomes absent, so that the others keep their positions.
bool prune(Tree& tree) {
  if (tree.kind() == TreeKind::dict) {
    for (const std::string& key : TreeView(tree).keys()) {
      if (!prune(tree[key])) tree.erase(key);
    }
    return tree.size() > 0;
  }
  bool holds_tensor = tree.kind() == TreeKind::tensor;
  for (std::size_t i = 0; i < tree.size(); ++i) {
    if (prune(tree[i])) {
      holds_tensor = true;
    } else {
      tree[i] = absent;
    }
  }
  return holds_tensor;
}

/// `dicts` counts those that are made.
void nest(std::string_view where, Tree& root, std::string_view name, Tensor tensor, std::size_t& dicts) {
  // Two bytes of a name make a dict of hundreds.
  constexpr std::size_t kMaxDicts = std::size_t{1} << 21;
  const auto require = [&](bool fits) {
    if (!fits) fail_damaged(where, "tensor {} has no place in {}", in_quotes(name), kTreeKey);
  };
  require(root.kind() == TreeKind::dict);
  Tree* parent = &root;
  std::string_view rest = name;
  for (std::size_t depth = 1, slash = 0; (slash = rest.find('/')) != std::string_view::npos; ++depth) {
    if (depth == kMaxFileDepth)
      fail(where, "tensor {}: expected a name of at most {} parts", in_quotes(name), kMaxFileDepth);
    Tree& child = (*parent)[rest.substr(0, slash)];
    // Beside the tensor "a", the name "a/b" stays one key.
    if (child.kind() != TreeKind::dict) break;
    if (child.size() == 0 && ++dicts > kMaxDicts)
      fail(where, "expected names that nest into at most {} dicts, got more", kMaxDicts);
    parent = &child;
    rest.remove_prefix(slash + 1);
  }
  require(!parent->contains(rest));
  (*parent)[rest] = std::move(tensor);
}

}  // namespace

Tree read_tree(const Archive& archive, const std::vector<const StoredTensor*>& chosen, bool whole) {
  LoadedTensors loaded = load_tensors(chosen);
  const auto layout = archive.metadata.find(kTreeKey);
  Tree root;
  if (layout != archive.metadata.end())
    root = from_layout(fmt::format("{}: {}", archive.where, kTreeKey), layout->second, loaded);
  if (!whole && !prune(root)) root = Tree();
  std::size_t dicts = 0;
  for (auto& [name, tensor] : loaded) nest(archive.where, root, name, std::move(tensor), dicts);
  return root;
}

Tree assemble_tree(std::string_view where, std::string_view name, std::string_view layout,
                   LoadedTensors tensors) {
  Tree root = from_layout(fmt::format("{}: {}", where, in_quotes(name)), layout, tensors);
  std::size_t dicts = 0;
  for (auto& [each, tensor] : tensors)
    nest(where, root, each.substr(std::min(name.size() + 1, each.size())), std::move(tensor), dicts);
  return root;
}

Tree read_extra(const Archive& archive) {
  std::vector<const StoredTensor*> chosen = archive.all();
  std::erase_if(chosen, [](const StoredTensor* tensor) { return !is_within(tensor->name, "extra"); });
  Tree root = read_tree(archive, chosen, true);
  return root.kind() == TreeKind::dict ? std::move(root["extra"]) : Tree();
}

}  // namespace optx::detail
