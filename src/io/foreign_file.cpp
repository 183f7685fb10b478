#include "io/foreign_file.hpp"

namespace optx::detail {
namespace {

struct Signature {
  std::string_view prefix;
  ForeignFile file;
  /// Text that must come soon after the prefix.
  std::string_view later{};
};

constexpr std::string_view kFromArrays =
    "load its arrays in Python and save them with safetensors.numpy.save_file";
constexpr ForeignFile kPickle{
    "a Python pickle, as PyTorch wrote before 1.6",
    "load it in Python with torch.load and save its tensors with safetensors.torch.save_file"};
constexpr ForeignFile kGguf{"a GGUF file",
                            "read it with Python's gguf package and save its tensors with "
                            "safetensors.numpy.save_file"};
constexpr ForeignFile kWebPage{"an HTML page", "download the file itself, not the page about it"};

// The first that fits is taken.
constexpr Signature kSignatures[] = {
    {"PK\3\4", {"NumPy's npz, a zip archive", kFromArrays}, ".npy"},
    {"PK\3\4",
     {"a zip archive, which is PyTorch's format",
      "load it in Python with torch.load, or torch.jit.load if libtorch wrote it, and save its tensors with "
      "safetensors.torch.save_file"}},
    {"\x80\2", kPickle},
    {"\x80\3", kPickle},
    {"\x80\4", kPickle},
    {"\x80\5", kPickle},
    {"\x93NUMPY", {"NumPy's npy", kFromArrays}},
    {"\x89HDF\r\n", {"an HDF5 file, as Keras writes", kFromArrays}},
    {"GGUF\1", kGguf},
    {"GGUF\2", kGguf},
    {"GGUF\3", kGguf},
    {"\x1f\x8b", {"a gzip file", "unpack it with gunzip"}},
    {"version https://git-lfs", {"a Git LFS pointer", "fetch the file itself with 'git lfs pull'"}},
    {"<!DOCTYPE html", kWebPage, "<html"},
    {"<!doctype html", kWebPage, "<html"},
};

}  // namespace

std::optional<ForeignFile> foreign_file(std::string_view start) {
  start = start.substr(0, kSignatureBytes);
  for (const Signature& each : kSignatures) {
    if (start.starts_with(each.prefix) && start.find(each.later) != std::string_view::npos) return each.file;
  }
  return std::nullopt;
}

}  // namespace optx::detail
