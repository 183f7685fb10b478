#pragma once

#include <filesystem>
#include <string_view>

#include "optx/vocabulary.hpp"

namespace optx::detail {

/// load_vocabulary, except that a file shorter than `options.size` is left for the caller to refuse.
Vocabulary read_vocabulary(std::string_view function, const std::filesystem::path& path,
                           const LoadVocabularyOptions& options);

}  // namespace optx::detail
