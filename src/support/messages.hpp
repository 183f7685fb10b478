// Quoting files and their text in errors.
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

/// `text` with its control characters and whatever is not UTF-8 escaped, so that a terminal only shows it.
/// Backslashes and quotes stay, so a pattern reads as it was typed and a second call changes nothing.
std::string printable(std::string_view text);
/// `printable(text)`, cut short with "..." if `text` has more than `bytes`.
std::string shortened(std::string_view text, std::size_t bytes = 200);
/// `shortened(text)` in single quotes.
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
