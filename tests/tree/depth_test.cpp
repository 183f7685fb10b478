#include <sstream>

#include "optx/optimizers/adam.hpp"
#include "support/catch.hpp"
#include "support/values.hpp"

namespace optx::test {
namespace {

Tree nested(std::size_t depth) {
  Tree tree;
  Tree* last = &tree;
  for (std::size_t level = 0; level < depth; ++level) {
    if (level % 2 == 0) last->push_back(Tree());
    last = level % 2 == 0 ? &(*last)[0] : &(*last)["a"];
  }
  *last = 1.0F;
  return tree;
}

TEST_CASE("a tree is trained up to the limit of depth, and refused and freed beyond it") {
  const Tree deepest = nested(max_tree_depth);
  check_values(train(adam(0.5), deepest, {deepest}), {0.5});

  for (const std::size_t depth : {max_tree_depth + 1, std::size_t{300'000}}) {
    const Tree tree = nested(depth);
    CHECK_REFUSED(Tree(tree), "at most 1024 deep");
    CHECK_REFUSED(adam(0.5).init(tree), "at most 1024 deep");
    CHECK_REFUSED(norm(tree), "at most 1024 deep");
    CHECK_REFUSED(tree == tree, "at most 1024 deep");
    CHECK_REFUSED(std::ostringstream() << tree, "at most 1024 deep");
  }
  TreeView view = absent;
  for (std::size_t level = 0; level < max_tree_depth; ++level) view = TreeView::list({view});
  CHECK_REFUSED(TreeView::list({view}), "at most 1024 deep");
}

}  // namespace
}  // namespace optx::test
