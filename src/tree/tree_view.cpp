#include "optx/tree_view.hpp"

#include <algorithm>

#include "support/fail.hpp"
#include "tensor/elements.hpp"
#include "tree/node.hpp"
#include "tree/overlap.hpp"
#include "tree/stored.hpp"

namespace optx {

using detail::fail;
using detail::Node;
using detail::Path;

namespace {

const Tree& shared_leaf(bool is_absent) {
  static const Tree kEmpty;
  static const Tree kAbsent = absent;
  return is_absent ? kAbsent : kEmpty;
}

template <class T>
T content_as(const TreeView& view, TreeKind kind) {
  const Node node(view);
  if (node.is_leaf()) {
    const detail::LeafContent content = node.content();
    if (const T* found = std::get_if<T>(&content)) return *found;
  }
  fail("TreeView", "expected a node of kind {}, got {}", to_string(kind), to_string(node.kind()));
}

TreeView child_of(const TreeView& view, const detail::Key& key) {
  const std::optional<Node> child = Node(view).find(key);
  if (!child) fail("TreeView", "this {} has no child '{}'", to_string(view.kind()), key.text());
  return child->view_within(view);
}

}  // namespace

TreeView detail::follow_tree(std::function<const Tree&()> get) {
  return Node::make_view({.follow = std::move(get)});
}

void detail::require_same_length(std::size_t borrowed, std::size_t now) {
  if (now != borrowed)
    fail("TreeView", "a vector was borrowed with {} items and now has {}; borrow it again", borrowed, now);
}

TreeView::TreeView() : TreeView(shared_leaf(false)) {}
TreeView::TreeView(Absent) : TreeView(shared_leaf(true)) {}
TreeView::TreeView(std::initializer_list<Entry> entries) : TreeView(dict(entries)) {}
TreeView::TreeView(const RowSparseView& gradient)
    : TreeView(from_function([gradient] { return gradient; })) {}

TreeView::TreeView(Tree&& tree)
    : TreeView(detail::follow_tree(
          [kept = std::make_shared<const Tree>(std::move(tree))]() -> const Tree& { return *kept; })) {}

TreeView TreeView::dict(std::vector<Entry> entries) {
  std::sort(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) { return a.key < b.key; });
  detail::Borrowed node;
  for (Entry& entry : entries) {
    if (!node.keys.empty() && node.keys.back() == entry.key)
      fail("TreeView", "the key '{}' is repeated", entry.key);
    node.keys.push_back(std::move(entry.key));
    node.children.push_back(std::move(entry.value));
  }
  return Node::make_view(std::move(node));
}

TreeView TreeView::list(std::vector<TreeView> children) {
  return Node::make_view({.kind = TreeKind::list, .children = std::move(children)});
}

TreeView TreeView::from_function(std::function<detail::LeafContent()> read) {
  if (!read) fail("from_function", "expected a function, got an empty one");
  return Node::make_view({.kind = TreeKind::tensor, .read = std::move(read)});
}

TreeKind TreeView::kind() const { return Node(*this).kind(); }
std::size_t TreeView::size() const { return Node(*this).size(); }
bool TreeView::contains(std::string_view key) const { return Node(*this).find({key}).has_value(); }

std::vector<std::string> TreeView::keys() const {
  if (kind() != TreeKind::dict) fail("TreeView", "expected a node of kind dict, got {}", to_string(kind()));
  std::vector<std::string> all;
  for (Node::Cursor child{Node(*this)}; child; child.next()) all.emplace_back(child.key().name);
  return all;
}

TreeView TreeView::operator[](std::string_view key) const { return child_of(*this, {key}); }
TreeView TreeView::operator[](std::size_t index) const { return child_of(*this, {{}, index, true}); }
TensorView TreeView::tensor() const { return content_as<TensorView>(*this, TreeKind::tensor); }
RowSparseView TreeView::row_sparse() const { return content_as<RowSparseView>(*this, TreeKind::row_sparse); }

Tree TreeView::to_tree() const {
  return detail::map_leaves(Node(*this), [](const Path&, const Node& leaf) -> Tree {
    const detail::LeafContent content = leaf.content();
    if (const auto* dense = std::get_if<TensorView>(&content)) return Tensor(*dense);
    if (const auto* sparse = std::get_if<RowSparseView>(&content)) {
      return RowSparse{Tensor(sparse->indices), Tensor(sparse->values), sparse->num_rows};
    }
    return absent;
  });
}

TreeRef::TreeRef(std::initializer_list<Entry> entries) : TreeRef(dict(entries)) {}

TreeRef TreeRef::dict(std::vector<Entry> entries) {
  std::vector<TreeView::Entry> views;
  views.reserve(entries.size());
  for (Entry& entry : entries) views.push_back({std::move(entry.key), entry.value});
  return checked(TreeView::dict(std::move(views)));
}

TreeRef TreeRef::list(const std::vector<TreeRef>& children) {
  return checked(TreeView::list({children.begin(), children.end()}));
}

TreeRef TreeRef::from_function(std::function<TensorRef()> find) {
  if (!find) fail("from_function", "expected a function, got an empty one");
  return checked(TreeView::from_function([each = std::move(find)] { return TensorView(each()); }));
}

TreeRef detail::watched_leaf(std::function<TensorRef(bool to_write)> find,
                             std::vector<std::string> other_keys) {
  return Node::make_ref(Node::make_view({.kind = TreeKind::tensor,
                                         .read = [find] { return TensorView(find(true)); },
                                         .peek = [find] { return TensorView(find(false)); },
                                         .other_keys = std::move(other_keys)}));
}

TreeRef TreeRef::trusted(TreeView view) {
  TreeRef ref;
  static_cast<TreeView&>(ref) = std::move(view);
  return ref;
}

TreeRef TreeRef::checked(TreeView view) {
  detail::refuse_overlap(view);
  return trusted(std::move(view));
}

TensorRef TreeRef::tensor() const { return detail::writable(TreeView::tensor()); }

void TreeRef::copy_from(const TreeView& source) const {
  std::vector<std::pair<TensorRef, TensorView>> copies;
  const TreeView whole = detail::as_stored_in(*this, source);
  const auto difference =
      zip_leaves(Node(whole), Node(source), [&](const Path& path, const Node& to, const Node& from) {
        if (to.kind() == TreeKind::absent || from.kind() == TreeKind::absent) return;
        if (to.kind() != from.kind() || to.kind() != TreeKind::tensor) {
          fail("copy_from", "expected a dense leaf at {}, got a row-sparse one", path.quoted());
        }
        const auto& [target, values] = copies.emplace_back(trusted(to.view_within(whole)).tensor(),
                                                           std::get<TensorView>(from.content()));
        const bool convertible =
            target.dtype() == values.dtype() || (detail::is_numeric(detail::element_dtype(target.dtype())) &&
                                                 detail::is_numeric(detail::element_dtype(values.dtype())));
        if (target.shape() != values.shape() || !convertible) {
          fail("copy_from", "expected {}{} at {}, got {}{}", to_string(target.dtype()),
               to_string(target.shape()), path.quoted(), to_string(values.dtype()),
               to_string(values.shape()));
        }
      });
  if (difference) fail("copy_from", "the source {}", *difference);
  for (const auto& [target, values] : copies) target.copy_from(values);
}

std::vector<NamedLeaf> leaves(const TreeView& tree) {
  std::vector<NamedLeaf> all;
  for_each_leaf(Node(tree), [&](const Path& path, const Node& leaf) {
    all.push_back({path.text(), leaf.view_within(tree)});
  });
  return all;
}

std::vector<std::string> paths(const TreeView& tree) {
  std::vector<std::string> all;
  for_each_leaf(Node(tree), [&](const Path& path, const Node&) { all.push_back(path.text()); });
  return all;
}

}  // namespace optx
