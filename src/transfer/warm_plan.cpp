#include "transfer/warm_plan.hpp"

#include <algorithm>

#include "optx/per_leaf.hpp"
#include "support/arguments.hpp"
#include "support/messages.hpp"
#include "tensor/elements.hpp"
#include "transfer/missed_rename.hpp"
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

Remapping remapping_of(std::string where, const WarmLeaf& leaf, const std::vector<std::size_t>& rules,
                       const WarmStartOptions& options) {
  const Shape old = leaf.stored->type().shape;
  const Shape& shape = leaf.memory.shape();
  if (old.rank() != shape.rank())
    fail(where, "expected rank {}, but the file has {}", shape.rank(), to_string(old));
  Remapping remapping{std::move(where), std::vector<std::optional<AxisIndices>>(old.rank()), std::nullopt,
                      options.max_rows_in_memory};
  for (const std::size_t i : rules) {
    const LeafRemap& rule = options.remaps[i];
    const std::size_t axis = checked_axis(remapping.where, rule.axis, shape);
    if (remapping.axes[axis]) fail(remapping.where, "expected one remap of axis {}, got two", axis);
    if (!rule.indices && shape[axis] < old[axis])
      fail(remapping.where, "cannot grow {} to {}; give indices", to_string(old), to_string(shape));
    if (rule.indices && old.count() > 0 && !rule.indices->empty() &&
        std::ranges::all_of(*rule.indices, [](std::int64_t index) { return index == -1; })) {
      fail(remapping.where,
           "expected a remap that keeps an old value, but every index of axis {} is -1, as when the "
           "vocabularies "
           "have no token in common; check their case and spelling, or exclude the leaf to start it fresh",
           axis);
    }
    remapping.axes[axis] = rule.indices ? *rule.indices : leading_indices(old[axis], shape[axis]);
    if (!remapping.fill) remapping.fill = rule.fill;
  }
  return remapping;
}

void plan_shape(const Archive& archive, WarmLeaf& leaf, const std::vector<std::size_t>& rules,
                const WarmStartOptions& options) {
  const std::string where = fmt::format("{}: {}", archive.where, quoted_path(leaf.path));
  require_convertible(archive.where, leaf);
  Shape shape = leaf.stored->type().shape;
  if (!rules.empty())
    shape = leaf.remapping.emplace(remapping_of(where, leaf, rules, options)).new_shape(shape);
  if (shape == leaf.memory.shape()) return;
  fail(where, "expected shape {}, but {}", to_string(leaf.memory.shape()),
       rules.empty() ? fmt::format("the file has {}; remap or exclude it", to_string(shape))
                     : fmt::format("its remaps give {}", to_string(shape)));
}

}  // namespace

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

std::string joined_path(std::string_view parent, std::string_view path) {
  return fmt::format("{}{}{}", parent, parent.empty() || path.empty() ? "" : "/", path);
}

void require_convertible(std::string_view where, const WarmLeaf& leaf) {
  const DType old = leaf.stored->type().dtype;
  if (old == leaf.memory.dtype() ||
      (is_float(element_dtype(old)) && is_float(element_dtype(leaf.memory.dtype()))))
    return;
  fail(where, "{}: expected dtype {}, but the file has {}", quoted_path(leaf.path),
       to_string(leaf.memory.dtype()), to_string(old));
}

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
