// The wording of errors about files.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "optx/tree_file.hpp"
#include "support/fail.hpp"

namespace optx::detail {

/// "function: 'path'", which starts every message about that file.
std::string in_file(std::string_view function, const std::filesystem::path& path);

/// At most the first `bytes` of `text`, without cutting a UTF-8 character.
std::string_view start_of(std::string_view text, std::size_t bytes);

/// A file's text with its control characters and whatever is not UTF-8 escaped, so that a terminal shows it
/// as text.
std::string printable(std::string_view text);
/// The same, and cut short with "..." if it has more than `bytes`.
std::string shortened(std::string_view text, std::size_t bytes = 200);
/// The same in quotes.
std::string in_quotes(std::string_view text);
/// The first few of `names`, as in "'a', 'b' and 7 more".
std::string in_quotes(const std::vector<std::string>& names);

/// Like `fail`, but throws a DamagedFileError.
template <class... Args>
[[noreturn]] void fail_damaged(std::string_view where, fmt::format_string<const Args&...> format,
                               const Args&... arguments) {
  throw DamagedFileError(fmt::format("{}: {}", where, fmt::format(format, arguments...)));
}

}  // namespace optx::detail
