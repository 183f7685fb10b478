#include "tree/stored.hpp"

#include <map>

namespace optx::detail {
namespace {

/// Adds the weight at `path` under its other keys.
void add_tied(std::map<std::string, TreeView>& entries, const TreeView& leaf, const Path& path,
              StoredFilter wanted) {
  const Borrowed* borrowed = Node(leaf).borrowed();
  if (borrowed == nullptr) return;
  for (const std::string& key : borrowed->other_keys) {
    if (!wanted(path.parent->child({key}), &path)) continue;
    // A mask must choose all its names or none.
    std::vector<std::string> others = borrowed->other_keys;
    others.push_back(path.key.text());
    TreeView copy = leaf;
    set_other_keys(copy, others);
    entries.emplace(key, std::move(copy));
  }
}

std::optional<Node> node_at(const Node& root, const Path& path) {
  if (path.parent == nullptr) return root;
  const std::optional<Node> parent = node_at(root, *path.parent);
  return parent ? parent->find(path.key) : std::nullopt;
}

}  // namespace

void set_buffers(TreeView& dict, std::vector<TreeView::Entry> buffers) {
  Borrowed node = *Node(dict).borrowed();
  node.stored = [dict, buffers = std::move(buffers)](StoredFilter wanted, const Path& path) {
    std::map<std::string, TreeView> entries;
    for (const std::string& key : dict.keys()) {
      entries.insert_or_assign(key, dict[key]);
      add_tied(entries, dict[key], path.child({key}), wanted);
    }
    for (const auto& [key, buffer] : buffers) {
      if (!entries.contains(key) && wanted(path.child({key}), nullptr)) entries.emplace(key, buffer);
    }
    std::vector<TreeView::Entry> all;
    all.reserve(entries.size());
    for (const auto& [key, leaf] : entries) all.push_back({key, leaf});
    return TreeView::dict(std::move(all));
  };
  dict = Node::make_view(std::move(node));
}

TreeView as_stored(const TreeView& tree, StoredFilter wanted, const Path& path) {
  const Node node(tree);
  if (node.borrowed() == nullptr || node.is_leaf()) return tree;
  if (node.borrowed()->stored) return node.borrowed()->stored(wanted, path);
  Borrowed copy = *node.borrowed();
  auto next = copy.children.begin();
  for (Node::Cursor child(node); child; child.next(), ++next)
    *next = as_stored(*next, wanted, path.child(child.key()));
  return Node::make_view(std::move(copy));
}

TreeView as_state_dict(const TreeView& tree) {
  return as_stored(tree, [](const Path&, const Path*) { return true; });
}

TreeView as_stored_in(const TreeView& tree, const TreeView& source) {
  return as_stored(tree, [&](const Path& path, const Path* tied_to) {
    const std::optional<Node> found = node_at(Node(source), path);
    if (!found || tied_to == nullptr) return found.has_value();
    const std::optional<Node> first = node_at(Node(source), *tied_to);
    return first && first->view_within(source) == found->view_within(source);
  });
}

WithBuffers::WithBuffers(const TreeView& params)
    : tree(as_stored(params, [this](const Path& path, const Path* tied_to) {
        if (tied_to == nullptr) buffers.insert(path.hash);
        return tied_to == nullptr;
      })) {}

}  // namespace optx::detail
