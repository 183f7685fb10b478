#include "optx/tree_file.hpp"

#include <map>

#include "io/safetensors/flatten.hpp"
#include "io/safetensors/unflatten.hpp"
#include "support/messages.hpp"
#include "tree/stored.hpp"

namespace optx {

Tree load_tree(const std::filesystem::path& path, const LoadTreeOptions& options) {
  std::map<std::string_view, bool> found;
  for (const std::string& name : options.only) found[name] = false;
  const detail::Archive archive("load_tree", path, [&](const std::string& name) {
    bool named = found.empty();
    for (std::size_t end = 0; !found.empty() && end <= name.size(); ++end) {
      if (end < name.size() && name[end] != '/') continue;
      const auto wanted = found.find(std::string_view(name).substr(0, end));
      if (wanted != found.end()) named = wanted->second = true;
    }
    return named && (!options.filter || options.filter(name));
  });
  for (const auto& [name, is_found] : found) {
    if (!is_found) detail::fail(archive.where, "there is no tensor {}", detail::in_quotes(name));
  }
  return detail::read_tree(archive, archive.all(), options.only.empty() && !options.filter);
}

Metadata load_metadata(const std::filesystem::path& path) {
  return detail::user_metadata(detail::Archive("load_metadata", path).metadata);
}

void save_tree(const std::filesystem::path& path, const TreeView& tree, const SaveTreeOptions& options) {
  const detail::FileContents contents = detail::tree_contents(detail::in_file("save_tree", path),
                                                              detail::as_state_dict(tree), options.metadata);
  detail::write_contents("save_tree", path, contents, options.checksums);
}

}  // namespace optx
