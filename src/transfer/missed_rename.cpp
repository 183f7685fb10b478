#include "transfer/missed_rename.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "support/messages.hpp"

namespace optx::detail {
namespace {

constexpr std::string_view kSeparators = "/.";

/// "a", "a/b" and "a/b.c" for "a/b.c".
std::vector<std::string_view> prefixes_of(std::string_view path) {
  std::vector<std::string_view> prefixes;
  for (std::size_t end = 0; (end = path.find_first_of(kSeparators, end)) != std::string_view::npos; ++end)
    prefixes.push_back(path.substr(0, end));
  prefixes.push_back(path);
  return prefixes;
}

std::string_view parent_path_of(std::string_view path) {
  return path.substr(0, path.find_last_of(kSeparators) + 1);
}

/// The paths of the file's parameters that no leaf loads or has, and that are not excluded, by their shapes.
class UnusedTensors {
 public:
  UnusedTensors(const Archive& archive, const std::vector<WarmLeaf>& plan,
                FunctionRef<bool(const std::string&)> is_excluded) {
    std::set<std::string_view> taken;
    for (const WarmLeaf& leaf : plan) {
      taken.insert({leaf.path, leaf.old_path});
      taken.insert(leaf.other_paths.begin(), leaf.other_paths.end());
    }
    const std::string_view root = archive.is_checkpoint() ? "params/" : "";
    for (const StoredTensor& stored : archive.tensors) {
      if (!stored.name.starts_with(root)) continue;
      std::string path = stored.name.substr(root.size());
      const std::optional<DType> dtype = stored.known_dtype();
      if (dtype && stored.bytes > 0 && !taken.contains(path) && !is_excluded(path))
        paths_[{is_float(*dtype), stored.shape}].push_back(std::move(path));
    }
  }

  /// The one that `leaf` may have been: of its shape, or its transpose within the same layer. Null if none.
  const std::string* likely_source(const WarmLeaf& leaf) const {
    Key key{is_float(leaf.memory.dtype()), {leaf.memory.shape().begin(), leaf.memory.shape().end()}};
    if (const auto found = paths_.find(key); found != paths_.end()) {
      const auto common_ending = [&](const std::string& path) {
        return std::mismatch(path.rbegin(), path.rend(), leaf.path.rbegin(), leaf.path.rend()).first -
               path.rbegin();
      };
      return &*std::ranges::max_element(found->second, {}, common_ending);
    }
    std::reverse(key.second.begin(), key.second.end());
    const auto found = paths_.find(key);
    if (found == paths_.end() || parent_path_of(leaf.old_path).empty()) return nullptr;
    const auto sibling = std::ranges::find(found->second, parent_path_of(leaf.old_path), parent_path_of);
    return sibling != found->second.end() ? &*sibling : nullptr;
  }

 private:
  /// Whether it holds floats, and its shape.
  using Key = std::pair<bool, std::vector<std::size_t>>;
  std::map<Key, std::vector<std::string>> paths_;
};

}  // namespace

void require_no_missed_rename(const Archive& archive, const std::vector<WarmLeaf>& plan,
                              const std::vector<const WarmLeaf*>& unfound,
                              FunctionRef<bool(const std::string&)> is_excluded) {
  if (unfound.empty()) return;
  std::set<std::string_view> loaded_prefixes;
  std::size_t loaded_values = 0;
  for (const WarmLeaf& leaf : plan) {
    if (leaf.stored == nullptr) continue;
    for (const std::string_view prefix : prefixes_of(leaf.path)) loaded_prefixes.insert(prefix);
    loaded_values += leaf.memory.size();
  }
  std::map<std::string_view, std::vector<const WarmLeaf*>> parts;
  for (const WarmLeaf* leaf : unfound) {
    std::vector<std::string_view> prefixes = prefixes_of(leaf->path);
    std::erase_if(prefixes, [&](std::string_view prefix) { return loaded_prefixes.contains(prefix); });
    parts[prefixes.empty() ? std::string_view(leaf->path) : prefixes.front()].push_back(leaf);
  }

  const UnusedTensors unused(archive, plan, is_excluded);
  for (const auto& [part, leaves] : parts) {
    std::vector<std::pair<const WarmLeaf*, const std::string*>> alike;
    std::size_t values = 0;
    for (const WarmLeaf* leaf : leaves) {
      const std::string* source = unused.likely_source(*leaf);
      if (source == nullptr) continue;
      alike.emplace_back(leaf, source);
      values += leaf->memory.size();
    }
    if (alike.empty() || (2 * alike.size() <= leaves.size() && values < loaded_values)) continue;
    const auto [leaf, source] = alike.front();
    fail(archive.where,
         "expected a tensor for {}, but the file has none, while its {} of as many values goes unused; load "
         "it through renames or old_path, or add {} to exclude if that part is new",
         in_quotes(leaf->path), in_quotes(*source), in_quotes(part));
  }
}

}  // namespace optx::detail
