#include "transfer/warm_plan.hpp"

#include <algorithm>

#include "optx/per_leaf.hpp"
#include "remap/remapping.hpp"
#include "support/messages.hpp"
#include "transfer/missed_rename.hpp"
#include "transfer/plan.hpp"
#include "tree/pattern.hpp"
#include "tree/stored.hpp"

namespace optx::detail {
namespace {

bool starts_with_parts(std::string_view path, std::string_view prefix) {
  const auto separates = [](char c) { return c == '/' || c == '.'; };
  return path.starts_with(prefix) && (prefix.empty() || path.size() == prefix.size() ||
                                      separates(prefix.back()) || separates(path[prefix.size()]));
}

std::string stored_name(const Archive& archive, const std::string& old_path) {
  const std::string name = joined_path(archive.is_checkpoint() ? "params" : "", old_path);
  return name.empty() ? kRootLeafName : name;
}

std::string before_rename(const Archive& archive, std::string_view path, const Rename& rename) {
  const std::string_view rest = path.substr(rename.to.size());
  const auto separates = [](std::string_view text) { return text == "/" || text == "."; };
  // An empty prefix has no separator of its own, so the other's is added or dropped.
  if (rename.from.empty() && separates(rest.substr(0, 1))) return std::string(rest.substr(1));
  if (rename.to.empty() && !rename.from.empty() && !separates(rename.from.substr(rename.from.size() - 1))) {
    const std::string nested = joined_path(rename.from, rest);
    const std::string dotted = fmt::format("{}.{}", rename.from, rest);
    const auto is_stored = [&](const std::string& old) {
      return archive.find(stored_name(archive, old)) != nullptr;
    };
    return !is_stored(nested) && is_stored(dotted) ? dotted : nested;
  }
  return rename.from + std::string(rest);
}

/// Patterns, and whether each has matched yet.
class Patterns {
 public:
  Patterns(std::string_view function, std::string_view argument) : function_(function), argument_(argument) {}

  void add(const std::string& text) {
    patterns_.emplace_back(text, function_, argument_);
    used_.push_back(false);
  }

  std::vector<std::size_t> matching(const std::string& path) {
    std::vector<std::size_t> found;
    for (std::size_t i = 0; i < patterns_.size(); ++i) {
      if (!patterns_[i].found_in(path)) continue;
      used_[i] = true;
      found.push_back(i);
    }
    return found;
  }

  void require_all_used() const {
    for (std::size_t i = 0; i < patterns_.size(); ++i) {
      if (!used_[i])
        fail(function_, "the pattern {} of {} matches no chosen leaf", in_quotes(patterns_[i].text()),
             argument_);
    }
  }

 private:
  std::string_view function_;
  std::string_view argument_;
  std::vector<Pattern> patterns_;
  std::vector<bool> used_;
};

void plan_shape(const Archive& archive, WarmLeaf& leaf, const std::vector<std::size_t>& rules,
                const WarmStartOptions& options) {
  const std::string where = fmt::format("{}: {}", archive.where, quoted_path(leaf.path));
  const LeafType old = leaf.stored->type();
  if (!converts(old.dtype, leaf.memory.dtype()))
    fail(where, "expected dtype {}, but the file has {}", to_string(leaf.memory.dtype()),
         to_string(old.dtype));
  if (rules.empty() && old.shape != leaf.memory.shape())
    fail(where, "expected shape {}, but the file has {}; remap or exclude it", to_string(leaf.memory.shape()),
         to_string(old.shape));
  leaf.change = {.old_shape = old.shape, .new_shape = leaf.memory.shape()};
  for (const std::size_t i : rules) {
    const LeafRemap& remap = options.remaps[i];
    std::optional<std::size_t> checked_rows;
    leaf.change.add(where, remap, checked_rows);
    if (old.shape.count() == 0 || remap.indices.empty() || std::ranges::max(remap.indices) >= 0) continue;
    fail(where,
         "expected a remap that keeps an old value, but every index of axis {} is -1, as when the "
         "vocabularies have "
         "no token in common; check their case and spelling, or exclude the leaf to start it fresh",
         remap.axis);
  }
  leaf.change.require_explained(where);
}

/// The tensors of `tree`, named as a file names them, but "" if the tree is one leaf.
std::vector<WarmLeaf> warm_leaves(std::string_view where, const TreeView& tree) {
  std::vector<WarmLeaf> found;
  const WithBuffers model(tree);
  const std::vector<FileLeaf> named = tree_contents(where, model.tree, {}).leaves;
  auto next = named.begin();
  for_each_leaf(Node(model.tree), [&](const Path& path, const Node& node) {
    const auto& [name, memory] = *next++;
    if (!memory) return;
    WarmLeaf& leaf = found.emplace_back(WarmLeaf{path.depth == 0 ? "" : name, *memory});
    leaf.is_buffer = model.buffers.contains(path.hash);
    if (node.borrowed() == nullptr || path.parent == nullptr) return;
    for (const std::string& key : node.borrowed()->other_keys)
      leaf.other_paths.push_back(joined_path(path.parent->text(), key));
  });
  return found;
}

}  // namespace

std::vector<WarmLeaf> plan_parameters(std::string_view function, const Archive& archive,
                                      const TreeView& params, const WarmStartOptions& options) {
  require_max_rows(function, options.max_rows_in_memory);
  Patterns include(function, "include");
  Patterns exclude(function, "exclude");
  Patterns remaps(function, "remaps");
  for (const std::string& text : options.include) include.add(text);
  for (const std::string& text : options.exclude) exclude.add(text);
  for (const LeafRemap& remap : options.remaps) remaps.add(remap.pattern);
  std::vector<bool> renamed(options.renames.size());

  std::vector<WarmLeaf> plan = warm_leaves(archive.where, params);
  std::vector<std::string> sought;
  std::vector<const WarmLeaf*> unfound;
  for (WarmLeaf& leaf : plan) {
    if (!exclude.matching(leaf.path).empty()) continue;
    // A tied weight is loaded under the first of its names that is chosen and in the file.
    std::vector<std::string> names{leaf.path};
    names.insert(names.end(), leaf.other_paths.begin(), leaf.other_paths.end());
    std::vector<std::size_t> rules;
    const std::size_t first_sought = sought.size();
    for (const std::string& path : names) {
      if (include.matching(path).empty() != options.include.empty() || !exclude.matching(path).empty())
        continue;
      const std::vector<std::size_t> matching = remaps.matching(path);
      if (rules.empty()) rules = matching;
      if (leaf.stored != nullptr) continue;
      const auto rename = std::find_if(options.renames.begin(), options.renames.end(),
                                       [&](const Rename& each) { return starts_with_parts(path, each.to); });
      const bool is_renamed = rename != options.renames.end();
      leaf.old_path = is_renamed         ? before_rename(archive, path, *rename)
                      : options.old_path ? options.old_path(path)
                                         : path;
      leaf.stored = archive.find(sought.emplace_back(stored_name(archive, leaf.old_path)));
      if (is_renamed && leaf.stored != nullptr)
        renamed[static_cast<std::size_t>(rename - options.renames.begin())] = true;
    }
    // A remap of a whole layer passes over its counters, and over buffers that the file lacks.
    if (leaf.is_buffer && (leaf.stored == nullptr || leaf.memory.shape().rank() == 0)) rules.clear();
    if (leaf.stored == nullptr && !rules.empty()) archive.refuse_missing(sought[first_sought]);
    if (leaf.stored != nullptr) plan_shape(archive, leaf, rules, options);
    if (leaf.stored == nullptr && !leaf.is_buffer && sought.size() > first_sought) unfound.push_back(&leaf);
  }

  include.require_all_used();
  remaps.require_all_used();
  // For the mistakes that `select` refuses.
  select({options.include, options.exclude}).resolve(WithBuffers(params).tree, function);
  for (std::size_t i = 0; i < renamed.size(); ++i) {
    if (renamed[i]) continue;
    fail(archive.where, "the rename of {} to {} loads no leaf", in_quotes(options.renames[i].from),
         in_quotes(options.renames[i].to));
  }
  if (std::none_of(plan.begin(), plan.end(), [](const WarmLeaf& leaf) { return leaf.stored != nullptr; })) {
    if (sought.empty()) fail(archive.where, "expected a leaf to load, but none is chosen");
    archive.refuse_missing(sought.front());
  }
  require_no_missed_rename(archive, plan, unfound,
                           [&](const std::string& old_path) { return !exclude.matching(old_path).empty(); });
  return plan;
}

}  // namespace optx::detail
