#pragma once

#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "optx/error.hpp"

namespace fuzz {

inline std::string_view text_of(const std::uint8_t* data, std::size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

/// A temporary file of these bytes, removed with this object.
struct File {
  File(std::string_view bytes, const std::string& extension)
      : path(std::filesystem::temp_directory_path() / ("optx_fuzz_" + std::to_string(getpid()) + extension)) {
    std::ofstream(path, std::ios::binary) << bytes;
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { unlink(path.c_str()); }

  std::filesystem::path path;
};

/// False if `call` throws an optx::Error. Any other exception is a finding.
template <class Call>
bool succeeds(Call call) {
  try {
    call();
    return true;
  } catch (const optx::Error&) {
    return false;
  }
}

inline void require(bool holds) {
  if (!holds) std::abort();
}

}  // namespace fuzz
