#include "optx/tree.hpp"

#include "support/fail.hpp"
#include "tree/sparse_tree.hpp"

namespace optx {

using detail::fail;
using detail::new_stamp;

namespace {

/// Counts the copies that are under way, one inside another.
class NestedCopy {
 public:
  NestedCopy() {
    if (depth_ > max_tree_depth) detail::refuse_depth();
    ++depth_;
  }
  NestedCopy(const NestedCopy&) = delete;
  ~NestedCopy() { --depth_; }

 private:
  static inline thread_local std::size_t depth_ = 0;
};

}  // namespace

std::string_view to_string(TreeKind kind) {
  constexpr std::string_view kNames[] = {"dict", "list", "tensor", "absent", "row-sparse"};
  return kNames[static_cast<int>(kind)];
}

Tree::Tree(std::initializer_list<Entry> entries) : stamp_(new_stamp()) {
  for (const Entry& entry : entries) {
    if (!std::get<Dict>(node_).emplace(entry.key, entry.value).second)
      fail("Tree", "the key '{}' is repeated", entry.key);
  }
}

Tree Tree::dict(Dict children) {
  Tree tree;
  tree.node_ = std::move(children);
  tree.stamp_ = new_stamp();
  return tree;
}

Tree Tree::list(List children) {
  Tree tree;
  tree.node_ = std::move(children);
  tree.stamp_ = new_stamp();
  return tree;
}

Tree::Tree(const Tree& other)
    : stamp_(other.stamp_ != 0 ? new_stamp() : 0), node_((NestedCopy(), other.node_)) {
  if (auto* few = std::get_if<kFewLeaves>(&node_)) {
    const auto copy = std::make_shared<detail::SparseTree>();
    copy->blank = (*few)->blank;
    copy->entries = std::make_shared<std::vector<detail::SparseTree::Entry>>(*(*few)->entries);
    *few = copy;
  }
}

// The children stay where they are, so the stamp goes with them.
Tree::Tree(Tree&& other) noexcept : stamp_(std::exchange(other.stamp_, 0)), node_(std::move(other.node_)) {
  other.node_.emplace<Dict>();
}

// With a loop, since a tree may be too deep for recursion.
Tree::~Tree() {
  try {
    List rest;
    move_containers_to(rest);
    while (!rest.empty()) {
      Tree last = std::move(rest.back());
      rest.pop_back();
      last.move_containers_to(rest);
    }
  } catch (const std::bad_alloc&) {
    return;  // The children that were not moved are destroyed by recursion, which needs no memory.
  }
}

void Tree::move_containers_to(List& others) {
  const auto take = [&](Tree& child) {
    if (child.size() > 0) others.push_back(std::move(child));
  };
  if (Dict* dict = std::get_if<Dict>(&node_)) {
    for (auto& entry : *dict) take(entry.second);
  } else if (List* list = std::get_if<List>(&node_)) {
    for (Tree& child : *list) take(child);
  }
}

Tree& Tree::operator=(Tree other) noexcept {
  node_ = std::move(other.node_);
  stamp_ = other.stamp_;
  return *this;
}

TreeKind Tree::kind_of_few() const { return std::get<kFewLeaves>(node_)->blank->kind(); }

void Tree::prepare_to_change() {
  if (const auto* few = std::get_if<kFewLeaves>(&node_)) *this = std::move((*few)->materialised());
}

std::size_t Tree::size() const {
  if (const auto* few = std::get_if<kFewLeaves>(&node_)) return (*few)->blank->size();
  if (kind() == TreeKind::dict) return as_dict().size();
  return kind() == TreeKind::list ? as_list().size() : 0;
}

bool Tree::contains(std::string_view key) const {
  return kind() == TreeKind::dict && as_dict().contains(key);
}

Tree& Tree::operator[](std::string_view key) {
  prepare_to_change();
  const auto [child, added] = const_cast<Dict&>(as_dict()).try_emplace(std::string(key));
  if (added) stamp_ = new_stamp();
  return child->second;
}

const Tree& Tree::operator[](std::string_view key) const {
  const auto found = as_dict().find(key);
  if (found == as_dict().end()) fail("Tree", "there is no key '{}'", key);
  return found->second;
}

Tree& Tree::operator[](std::size_t index) {
  prepare_to_change();
  return const_cast<Tree&>(std::as_const(*this)[index]);
}

const Tree& Tree::operator[](std::size_t index) const {
  if (index >= as_list().size()) fail("Tree", "expected an index below {}, got {}", size(), index);
  return as_list()[index];
}

void Tree::push_back(Tree child) {
  prepare_to_change();
  if (kind() == TreeKind::dict && size() == 0) node_.emplace<List>();
  const_cast<List&>(as_list()).push_back(std::move(child));
  stamp_ = new_stamp();
}

bool Tree::erase(std::string_view key) {
  prepare_to_change();
  if (const_cast<Dict&>(as_dict()).erase(std::string(key)) == 0) return false;
  stamp_ = new_stamp();
  return true;
}

const RowSparse& Tree::row_sparse() const {
  return *get<std::shared_ptr<const RowSparse>>(TreeKind::row_sparse);
}

const Tree& Tree::materialised(TreeKind wanted) const {
  if (kind() == wanted) return std::get<kFewLeaves>(node_)->materialised();
  fail("Tree", "expected a node of kind {}, got {}", to_string(wanted), to_string(kind()));
}

}  // namespace optx
