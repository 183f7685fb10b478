#include "tree/leaf_rule.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "support/arguments.hpp"
#include "support/fail.hpp"
#include "tree/pattern.hpp"
#include "tree/pattern_choice.hpp"

namespace optx {
namespace detail {

/// One of: a container of rules, a function of the subtree, or a function of each leaf with its patterns.
struct LeafRule {
  TreeKind container = TreeKind::tensor;
  std::map<std::string, LeafRulePtr, std::less<>> children{};
  std::function<LeafRulePtr(const TreeView&)> of_tree{};
  LeafValue constant{};
  std::function<LeafValue(const LeafInfo&)> of_leaf{};
  std::vector<Pattern> must_match{};
  std::vector<Pattern> may_match{};
};

namespace {

LeafRulePtr share(LeafRule rule) { return std::make_shared<const LeafRule>(std::move(rule)); }

bool any_found(const std::vector<Pattern>& patterns, const std::string& path) {
  return std::any_of(patterns.begin(), patterns.end(),
                     [&](const Pattern& each) { return each.found_in(path); });
}

class Resolver {
 public:
  // With `every_leaf`, absent and integer leaves get a value too.
  Resolver(const TreeView& params, std::string_view what, bool partial, bool every_leaf)
      : params_(params), what_(what), partial_(partial), every_leaf_(every_leaf) {}

  ResolvedLeaves run(const LeafRule& rule) && {
    descend(rule, Node(params_), {});
    return std::move(result_);
  }

 private:
  void descend(const LeafRule& rule, const Node& node, const Path& path) {
    if (rule.of_tree) return descend(*rule.of_tree(node.view_within(params_)), node, path);
    if (rule.container == TreeKind::tensor) return cover(rule, node, path);
    if (node.kind() == TreeKind::absent) return;
    if (rule.container != node.container()) {
      fail(what_, "has a {} at {}, where the parameters have kind {}", to_string(rule.container),
           path.quoted(), to_string(node.kind()));
    }
    std::size_t position = 0;
    for (const auto& [name, child] : rule.children) {
      const bool in_list = rule.container == TreeKind::list;
      const Key key{name, position++, in_list};
      if (!node.find(key)) fail(what_, "has {}, which the parameters lack", path.child(key).quoted());
    }
    for (Node::Cursor child(node); child; child.next()) {
      const auto found = rule.children.find(child.key().text());
      descend(found == rule.children.end() ? LeafRule{} : *found->second, child.node(),
              path.child(child.key()));
    }
  }

  void cover(const LeafRule& rule, const Node& node, const Path& root) {
    check_patterns(rule, node, root);
    for_each_leaf(
        node,
        [&](const Path& path, const Node& leaf) {
          const std::optional<LeafType> type = type_of(leaf.content());
          if (!every_leaf_ && !(type && is_float(type->dtype))) return;
          const LeafType known = type.value_or(LeafType{DType::f32, {}});
          LeafValue value =
              rule.of_leaf ? rule.of_leaf({path.text(), known.shape, known.dtype}) : rule.constant;
          if (!value && !partial_ && type && is_float(type->dtype))
            fail(what_, "gives no value for {}", path.quoted());
          result_.entries.push_back({path.hash, std::move(value)});
        },
        root);
  }

  // Hidden leaves count, so that a pattern means the same in every group and on every rank.
  void check_patterns(const LeafRule& rule, const Node& node, const Path& root) {
    if (rule.must_match.empty() && rule.may_match.empty()) return;
    std::vector<std::string> all;
    for_each_leaf(
        node, [&](const Path& path, const Node&) { all.push_back(path.text()); }, root);
    const auto matches = [&](const Pattern& pattern) {
      return std::any_of(all.begin(), all.end(),
                         [&](const std::string& path) { return pattern.found_in(path); });
    };
    for (const Pattern& pattern : rule.must_match) {
      if (pattern.text().empty() || matches(pattern)) continue;
      fail(what_, "the pattern '{}' matches no leaf; {}", pattern.text(),
           all.empty() ? "there are none" : fmt::format("paths look like '{}'", all.front()));
    }
    for (const Pattern& pattern : rule.may_match) {
      if (!matches(pattern)) result_.unmatched_exclusions.push_back(pattern.text());
    }
  }

  const TreeView& params_;
  std::string_view what_;
  bool partial_;
  bool every_leaf_;
  ResolvedLeaves result_;
};

// Finds the leaf from the root on each use, since assigning to a Tree replaces all its nodes.
TreeView follow_leaf(const TreeView& root, const Path& path, const Node& leaf) {
  // A watched leaf finds its own memory, and must stay watched.
  if (leaf.borrowed() != nullptr && leaf.borrowed()->peek) return leaf.view_within(root);
  std::vector<std::pair<std::string, Key>> steps;
  for (const Path* step = &path; step->parent != nullptr; step = step->parent)
    steps.emplace_back(step->key.name, step->key);
  std::reverse(steps.begin(), steps.end());
  return TreeView::from_function([root, steps, name = path.quoted()] {
    std::optional<Node> node(root);
    for (const auto& [text, key] : steps)
      node = node ? node->find({text, key.index, key.in_list}) : std::nullopt;
    if (!node || !node->is_leaf()) fail("filter", "the tree no longer has a leaf at {}", name);
    return node->content();
  });
}

}  // namespace

LeafRulePtr constant_rule(LeafValue value) { return share({.constant = std::move(value)}); }

LeafRulePtr dict_rule(std::vector<std::pair<std::string, LeafRulePtr>> children) {
  LeafRule rule{.container = TreeKind::dict};
  for (auto& [key, child] : children) {
    if (!rule.children.emplace(key, std::move(child)).second)
      fail("PerLeaf", "the key '{}' is repeated", key);
  }
  return share(std::move(rule));
}

LeafRulePtr list_rule(std::vector<LeafRulePtr> children) {
  LeafRule rule{.container = TreeKind::list};
  for (LeafRulePtr& child : children)
    rule.children.emplace(std::to_string(rule.children.size()), std::move(child));
  return share(std::move(rule));
}

LeafRulePtr leaf_function_rule(std::function<LeafValue(const LeafInfo&)> function) {
  return share({.of_leaf = std::move(function)});
}

LeafRulePtr tree_function_rule(std::function<LeafRulePtr(const TreeView&)> function) {
  return share({.of_tree = std::move(function)});
}

LeafRulePtr pattern_rule(const std::vector<std::pair<std::string, LeafValue>>& cases) {
  std::vector<Pattern> patterns;
  patterns.reserve(cases.size());
  for (const auto& each : cases) patterns.emplace_back(each.first, "PerLeaf", "match");
  const auto chosen = [patterns, cases](const LeafInfo& leaf) -> LeafValue {
    const std::optional<std::size_t> index = choose_pattern(patterns, leaf.path);
    return index ? cases[*index].second : nullptr;
  };
  return share({.of_leaf = chosen, .must_match = patterns});
}

std::shared_ptr<const ResolvedLeaves> resolve(const LeafRule& rule, const TreeView& params,
                                              std::string_view what, bool partial) {
  return Resolver(params, what, partial, false).run(rule).seal();
}

std::shared_ptr<const ResolvedLeaves> ResolvedLeaves::seal() && {
  std::unordered_map<const void*, std::size_t> choices;
  distinct.clear();
  fingerprint = 0;
  for (Entry& entry : entries) {
    const auto [choice, is_new] = choices.emplace(entry.value.get(), distinct.size());
    if (is_new) distinct.push_back(entry.value.get());
    entry.choice = choice->second;
    fingerprint += entry.path;
  }
  return std::make_shared<const ResolvedLeaves>(std::move(*this));
}

TreeView hide_leaves(const TreeView& params, FunctionRef<bool(const Path&, const Node&)> keep) {
  return view_leaves(Node(params), [&](const Path& path, const Node& leaf) {
    return keep(path, leaf) ? leaf.view_within(params) : TreeView(absent);
  });
}

TreeView hide_by_value(const TreeView& params, const ResolvedLeaves& values,
                       FunctionRef<bool(const void*)> keep) {
  auto entry = values.entries.begin();
  return hide_leaves(params, [&](const Path& path, const Node&) {
    if (entry == values.entries.end() || entry->path != path.hash) return false;
    const void* value = (entry++)->value.get();
    return value != nullptr && keep(value);
  });
}

TreeView filter_view(const TreeView& tree, const LeafRule& mask) {
  const ResolvedLeaves values = Resolver(tree, "filter: mask", false, true).run(mask);
  auto entry = values.entries.begin();
  return view_leaves(Node(tree), [&](const Path& path, const Node& leaf) {
    if (entry == values.entries.end() || entry->path != path.hash) return TreeView(absent);
    const auto* selected = static_cast<const bool*>((entry++)->value.get());
    return selected != nullptr && *selected ? follow_leaf(tree, path, leaf) : TreeView(absent);
  });
}

TreeRef filter_ref(const TreeRef& tree, const LeafRule& mask) {
  return Node::make_ref(filter_view(tree, mask));
}

}  // namespace detail

Mask select(const SelectOptions& options) {
  detail::Arguments("select").at_least("min_rank", options.min_rank, 0);
  detail::LeafRule rule;
  for (const std::string& text : options.include) rule.must_match.emplace_back(text, "select", "include");
  for (const std::string& text : options.exclude) rule.may_match.emplace_back(text, "select", "exclude");
  rule.of_leaf = [include = rule.must_match, exclude = rule.may_match,
                  min_rank = options.min_rank](const LeafInfo& leaf) {
    return std::make_shared<const bool>(static_cast<std::int64_t>(leaf.shape.rank()) >= min_rank &&
                                        (include.empty() || detail::any_found(include, leaf.path)) &&
                                        !detail::any_found(exclude, leaf.path));
  };
  return Mask(detail::share(std::move(rule)));
}

}  // namespace optx
