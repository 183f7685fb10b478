#include "tree/node.hpp"

#include <algorithm>
#include <atomic>

#include "support/fail.hpp"
#include "tree/only_rows.hpp"

namespace optx::detail {

std::uint64_t new_stamp() {
  // It starts from its own address, since a program may hold two copies of the library.
  static std::atomic<std::uint64_t> next{mix(0, reinterpret_cast<std::uintptr_t>(&next)) >> 1 | 1U};
  return next.fetch_add(1, std::memory_order_relaxed);
}

void refuse_depth() { fail("Tree", "expected a tree nested at most {} deep, got more", max_tree_depth); }

TreeKind Node::kind() const {
  if (tree_ != nullptr) return tree_->kind();
  if (!is_leaf()) return borrowed_->kind;
  if (borrowed_->of_rows != nullptr) return borrowed_->of_rows->kind();
  return static_cast<TreeKind>(static_cast<std::size_t>(TreeKind::tensor) + content().index());
}

LeafContent Node::content() const {
  if (tree_ == nullptr) return borrowed_->read();
  if (tree_->kind() == TreeKind::absent) return absent;
  if (tree_->kind() != TreeKind::row_sparse) return tree_->tensor().view();
  const RowSparse& sparse = tree_->row_sparse();
  return RowSparseView{sparse.indices, sparse.values, sparse.num_rows};
}

std::optional<Node> Node::find(const Key& key) const {
  if (container() != (key.in_list ? TreeKind::list : TreeKind::dict)) return std::nullopt;
  if (key.in_list) {
    if (key.index >= size()) return std::nullopt;
    return tree_ != nullptr ? Node((*tree_)[key.index]) : Node(borrowed_->children[key.index]);
  }
  if (tree_ != nullptr) {
    const auto found = tree_->as_dict().find(key.name);
    return found == tree_->as_dict().end() ? std::nullopt : std::optional(Node(found->second));
  }
  const auto found = std::lower_bound(borrowed_->keys.begin(), borrowed_->keys.end(), key.name);
  if (found == borrowed_->keys.end() || *found != key.name) return std::nullopt;
  return Node(borrowed_->children[static_cast<std::size_t>(found - borrowed_->keys.begin())]);
}

TreeView Node::view_within(const TreeView& root) const {
  TreeView view(std::shared_ptr<const Borrowed>(root.borrowed_, borrowed_));
  if (borrowed_ == nullptr) view.tree_ = tree_;
  view.context_ = root.context_;
  return view;
}

TreeView Node::make_view(Borrowed borrowed) {
  for (const TreeView& child : borrowed.children)
    borrowed.depth = std::max(borrowed.depth, 1 + (child.borrowed_ ? child.borrowed_->depth : 0));
  if (borrowed.depth > max_tree_depth) refuse_depth();
  if (!borrowed.children.empty()) borrowed.stamp = new_stamp();
  return TreeView(std::make_shared<const Borrowed>(std::move(borrowed)));
}

std::string Path::text() const {
  if (parent == nullptr) return "";
  return parent->parent == nullptr ? key.text() : parent->text() + "/" + key.text();
}

std::string Path::quoted() const { return quoted_path(text()); }

std::string quoted_path(std::string_view path) {
  return path.empty() ? "the root" : fmt::format("'{}'", path);
}

LeafNames names_of(const Path& path, const Node& leaf) {
  LeafNames names{path.text()};
  if (leaf.borrowed() == nullptr || path.parent == nullptr) return names;
  for (const std::string& key : leaf.borrowed()->other_keys)
    names.push_back(path.parent->child({key}).text());
  return names;
}

std::vector<LeafNames> names_below(const Node& node, const Path& path) {
  std::vector<LeafNames> all;
  for_each_leaf(
      node, [&](const Path& place, const Node& leaf) { all.push_back(names_of(place, leaf)); }, path);
  return all;
}

void set_other_keys(TreeView& leaf, const std::vector<std::string>& other_keys) {
  if (other_keys.empty()) return;
  const Node node(leaf);
  if (!node.is_leaf()) return;
  Borrowed named = node.borrowed() != nullptr
                       ? *node.borrowed()
                       : Borrowed{.kind = TreeKind::tensor, .read = [leaf] { return Node(leaf).content(); }};
  named.other_keys = other_keys;
  leaf = Node::make_view(std::move(named));
}

std::optional<std::string> zip_leaves(const Node& a, const Node& b,
                                      FunctionRef<void(const Path&, const Node&, const Node&)> visit,
                                      const Path& path) {
  if (a.container() != b.container()) {
    return fmt::format("has kind {} at {}, expected {}", to_string(b.kind()), path.quoted(),
                       to_string(a.kind()));
  }
  if (a.is_leaf()) {
    visit(path, a, b);
    return std::nullopt;
  }
  for (Node::Cursor child(b); child; child.next()) {
    if (!a.find(child.key())) return fmt::format("has the unexpected {}", path.child(child.key()).quoted());
  }
  for (Node::Cursor child(a); child; child.next()) {
    const Path below = path.child(child.key());
    const std::optional<Node> other = b.find(child.key());
    if (!other) return fmt::format("lacks {}", below.quoted());
    if (auto difference = zip_leaves(child.node(), *other, visit, below)) return difference;
  }
  return std::nullopt;
}

Tree map_leaves(const Node& node, FunctionRef<Tree(const Path&, const Node&)> make, const Path& path) {
  if (node.is_leaf()) return make(path, node);
  Tree::Dict dict;
  Tree::List list;
  for (Node::Cursor child(node); child; child.next()) {
    Tree made = map_leaves(child.node(), make, path.child(child.key()));
    if (child.key().in_list) {
      list.push_back(std::move(made));
    } else {
      dict.emplace_hint(dict.end(), child.key().name, std::move(made));
    }
  }
  return node.container() == TreeKind::list ? Tree::list(std::move(list)) : Tree::dict(std::move(dict));
}

TreeView view_leaves(const Node& node, FunctionRef<TreeView(const Path&, const Node&)> make,
                     const Path& path) {
  if (node.is_leaf()) {
    TreeView made = make(path, node);
    if (node.borrowed() != nullptr) set_other_keys(made, node.borrowed()->other_keys);
    return made;
  }
  Borrowed borrowed{.kind = node.container()};
  for (Node::Cursor child(node); child; child.next()) {
    if (!child.key().in_list) borrowed.keys.emplace_back(child.key().name);
    borrowed.children.push_back(view_leaves(child.node(), make, path.child(child.key())));
  }
  return Node::make_view(std::move(borrowed));
}

std::optional<LeafType> type_of(const LeafContent& leaf) {
  if (const auto* tensor = std::get_if<TensorView>(&leaf))
    return LeafType{tensor->dtype(), tensor->shape(), tensor->device()};
  const auto* sparse = std::get_if<RowSparseView>(&leaf);
  if (sparse == nullptr) return std::nullopt;
  const Shape& rows = sparse->values.shape();
  return LeafType{sparse->values.dtype(),
                  rows.rank() == 0 ? Shape{sparse->num_rows} : rows.with(0, sparse->num_rows),
                  sparse->values.device()};
}

}  // namespace optx::detail
