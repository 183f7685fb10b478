// Walking owned and borrowed trees alike, without allocating.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "optx/detail/function_ref.hpp"
#include "optx/tree_view.hpp"
#include "support/hash.hpp"

namespace optx::detail {

using LeafContent = std::variant<TensorView, Absent, RowSparseView>;

class LeafOfRows;
struct Path;

/// Whether to show a leaf that only files hold: a buffer, or another name of the weight at `tied_to`.
using StoredFilter = FunctionRef<bool(const Path& path, const Path* tied_to)>;

/// A node of a borrowed tree: a container, a leaf (`read`), or a Tree that is looked up on each use.
struct Borrowed {
  TreeKind kind = TreeKind::dict;
  std::vector<std::string> keys{};
  std::vector<TreeView> children{};
  std::function<LeafContent()> read{};
  std::function<const Tree&()> follow{};
  /// If set, it stands in for `read` where nothing will be written, and `read` announces a write.
  std::function<LeafContent()> peek{};
  /// Set for a leaf of only_rows. `read` owns it.
  const LeafOfRows* of_rows = nullptr;
  /// Further keys of the same dict under which patterns and files know this leaf.
  std::vector<std::string> other_keys{};
  /// Set for a container of which files hold more than its children. See stored.hpp.
  std::function<TreeView(StoredFilter, const Path&)> stored{};
  /// The levels of borrowed containers from here down.
  std::size_t depth = 0;
  /// As a Tree's. It is set for containers, which never change.
  std::uint64_t stamp = 0;
};

/// A number that it has not given before, and never 0.
std::uint64_t new_stamp();

[[noreturn]] void refuse_depth();

/// A key of a dict, or a position in a list.
struct Key {
  std::string_view name;
  std::size_t index = 0;
  bool in_list = false;

  std::string text() const { return in_list ? std::to_string(index) : std::string(name); }
};

/// Identifies a path in 64 bits, the same on every machine. It matches state to leaves and seeds their noise.
using PathHash = std::uint64_t;

inline PathHash extend(PathHash parent, const Key& key) {
  return key.in_list ? mix(parent, ~key.index) : hash_text(parent, key.name);
}

/// A position in a tree. It is valid while the TreeView that it came from is.
class Node {
 public:
  explicit Node(const Tree& tree) : tree_(&tree) {}
  explicit Node(const TreeView& view) : tree_(view.tree_) {
    if (tree_ != nullptr) return;
    borrowed_ = view.borrowed_.get();
    if (borrowed_->follow) tree_ = &borrowed_->follow();
  }

  /// TreeKind::tensor stands for any leaf here, since a borrowed leaf's kind is known only by reading it.
  TreeKind container() const {
    return tree_ != nullptr ? std::min(tree_->kind(), TreeKind::tensor) : borrowed_->kind;
  }
  bool is_leaf() const { return container() == TreeKind::tensor; }
  TreeKind kind() const;
  std::size_t size() const { return tree_ != nullptr ? tree_->size() : borrowed_->children.size(); }

  /// While a container's stamp is the same and not 0, it has the same keys and its children are where they
  /// were.
  std::uint64_t stamp() const { return tree_ != nullptr ? tree_->stamp_ : borrowed_->stamp; }
  /// False if it stands for a Tree that is looked up on each use, and that is now elsewhere.
  bool is_current() const {
    return borrowed_ == nullptr || tree_ == nullptr || &borrowed_->follow() == tree_;
  }

  /// The leaf's own description if it is a dense leaf of a Tree, which saves the copy that `content` makes.
  const TensorView* owned_tensor() const {
    const Tensor* tensor = tree_ != nullptr ? std::get_if<Tensor>(&tree_->node_) : nullptr;
    return tensor != nullptr ? &tensor->view() : nullptr;
  }
  /// Null if the node is borrowed.
  const Tree* owned() const { return tree_; }
  /// Null if the node belongs to a Tree.
  const Borrowed* borrowed() const { return tree_ == nullptr ? borrowed_ : nullptr; }
  LeafContent content() const;

  std::optional<Node> find(const Key& key) const;

  /// Steps through the children in order.
  class Cursor {
   public:
    explicit Cursor(const Node& parent)
        : tree_(parent.tree_), borrowed_(parent.borrowed_), in_list_(parent.container() == TreeKind::list) {
      if (tree_ != nullptr && !in_list_) {
        entry_ = tree_->as_dict().begin();
        size_ = tree_->as_dict().size();
      } else {
        size_ = parent.size();
      }
    }

    explicit operator bool() const { return index_ < size_; }
    void next() {
      if (++index_ < size_ && tree_ != nullptr && !in_list_) ++entry_;
    }
    Key key() const {
      if (in_list_) return {{}, index_, true};
      return {tree_ != nullptr ? entry_->first : borrowed_->keys[index_]};
    }
    Node node() const {
      if (tree_ == nullptr) return Node(borrowed_->children[index_]);
      return Node(in_list_ ? tree_->as_list()[index_] : entry_->second);
    }

   private:
    const Tree* tree_;
    const Borrowed* borrowed_;
    bool in_list_;
    Tree::Dict::const_iterator entry_;
    std::size_t index_ = 0;
    std::size_t size_ = 0;
  };

  /// A view of this node that shares ownership with `root`, the view that it came from.
  TreeView view_within(const TreeView& root) const;
  static TreeView make_view(Borrowed borrowed);
  /// See init_context.hpp. Null for most views.
  static auto& context(TreeView& view) { return view.context_; }
  static const auto& context(const TreeView& view) { return view.context_; }
  /// The caller vouches that the leaves are writable and do not overlap.
  static TreeRef make_ref(TreeView view) { return TreeRef::trusted(std::move(view)); }

 private:
  const Tree* tree_;
  const Borrowed* borrowed_ = nullptr;
};

/// The way from the root to a node, as a list on the stack. It becomes text only when that is needed.
struct Path {
  const Path* parent = nullptr;
  Key key{};
  PathHash hash = 0;
  std::size_t depth = 0;

  Path child(const Key& next) const {
    if (depth == max_tree_depth) refuse_depth();
    return {this, next, extend(hash, next), depth + 1};
  }
  std::string text() const;
  /// For messages: "'dense/bias'", or "the root".
  std::string quoted() const;
};

std::string quoted_path(std::string_view path);

/// A leaf's path, and then the further paths of a tied weight.
using LeafNames = std::vector<std::string>;
LeafNames names_of(const Path& path, const Node& leaf);
/// Those of each leaf at or below `node`, whose path is `path`.
std::vector<LeafNames> names_below(const Node& node, const Path& path = {});

/// Calls `visit(path, node)` for each leaf, depth first with keys sorted.
template <class Visit>
void for_each_leaf(const Node& node, Visit&& visit, const Path& path = {}) {
  if (node.is_leaf()) return void(visit(path, node));
  for (Node::Cursor child(node); child; child.next()) {
    const Node below = child.node();
    if (below.is_leaf()) {
      visit(path.child(child.key()), below);  // Saves a call for each leaf.
    } else {
      for_each_leaf(below, visit, path.child(child.key()));
    }
  }
}

/// for_each_leaf, without the absent leaves of a Tree.
void for_each_present(const Node& root, FunctionRef<void(const Path&, const Node&)> visit);

/// Calls `visit(path, tensor)` for each dense leaf.
template <class Visit>
void for_each_tensor(const TreeView& tree, Visit visit) {
  for_each_present(Node(tree), [&](const Path& path, const Node& leaf) {
    const LeafContent content = leaf.content();
    if (const auto* tensor = std::get_if<TensorView>(&content)) visit(path, *tensor);
  });
}

/// Calls `visit(path, a, b)` for each pair of leaves. Returns what differs if the structures do, such as
/// "has no key 'bias' at 'dense'", said of `b`; the leaves before that point have been visited.
std::optional<std::string> zip_leaves(const Node& a, const Node& b,
                                      FunctionRef<void(const Path&, const Node&, const Node&)> visit,
                                      const Path& path = {});

/// A tree of the same containers, with `make(path, leaf)` for each leaf.
Tree map_leaves(const Node& node, FunctionRef<Tree(const Path&, const Node&)> make, const Path& path = {});
/// A view of the same containers, with `make(path, leaf)` for each leaf. Tied weights keep their names.
TreeView view_leaves(const Node& node, FunctionRef<TreeView(const Path&, const Node&)> make,
                     const Path& path = {});

/// The dtype and dense shape of a leaf; none if it is absent.
struct LeafType {
  DType dtype;
  Shape shape;
  Device device{};
};
std::optional<LeafType> type_of(const LeafContent& leaf);

}  // namespace optx::detail
