// Checkpoints beside plain reads and writes, and remapping at two sizes. It works in the current folder.

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <numeric>
#include <optx/checkpoint.hpp>
#include <optx/remap.hpp>
#include <random>
#include <stdexcept>

#include "standalone.hpp"

namespace {

namespace fs = std::filesystem;
using bench::kMegabyte;
using bench::peak_megabytes;
using bench::print_row;

struct Scratch {
  Scratch() { fs::create_directory(folder); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { fs::remove_all(folder); }

  fs::path operator/(const std::string& name) const { return folder / name; }

  fs::path folder = "files_scratch";
};

void plain_transfer(const fs::path& path, std::vector<std::vector<float>>& leaves, bool writes) {
  const int file = open(path.c_str(), writes ? O_WRONLY | O_CREAT | O_TRUNC : O_RDONLY, 0666);
  for (std::vector<float>& leaf : leaves) {
    const std::size_t bytes = leaf.size() * sizeof(float);
    const ssize_t moved = writes ? write(file, leaf.data(), bytes) : read(file, leaf.data(), bytes);
    if (moved != static_cast<ssize_t>(bytes)) throw std::runtime_error("cannot use " + path.string());
  }
  if (writes) fsync(file);
  close(file);
}

/// A matrix of ones that takes no memory here.
void save_ones(const fs::path& path, std::size_t rows, std::size_t columns) {
  const float one = 1;
  optx::save_tree(path, {{"w", optx::TensorView(&one, optx::DType::f32, {rows, columns}, {0, 0})}});
}

void write_tokens(const fs::path& path, std::size_t first, std::size_t count, bool shuffled) {
  std::vector<std::size_t> ids(count);
  std::iota(ids.begin(), ids.end(), first);
  if (shuffled) std::shuffle(ids.begin(), ids.end(), std::mt19937_64(count));
  std::ofstream file(path);
  for (const std::size_t id : ids) file << "token" << id << '\n';
}

void measure_remap_memory(std::size_t rows) {
  constexpr std::size_t kColumns = 4096;
  constexpr std::size_t kRowsInMemory = 16;
  const Scratch scratch;
  save_ones(scratch / "old", rows, kColumns);
  write_tokens(scratch / "columns", 0, kColumns, false);
  const double before = peak_megabytes();
  // One column of every row, so that the result is small beside what is read.
  optx::load_and_remap_matrix(scratch / "old", "w",
                              {.old_col_vocab = scratch / "columns",
                               .new_col_vocab = scratch / "columns",
                               .new_col_vocab_size = 1,
                               .max_rows_in_memory = kRowsInMemory});
  const std::size_t megabytes = rows * kColumns * sizeof(float) / 1'000'000;
  print_row("remap " + std::to_string(megabytes) + " MB, 16 rows at once", "growth of peak memory, MB",
            peak_megabytes() - before, "at most 4");
}

void measure_checkpoint(std::size_t megabytes, int rounds) {
  constexpr std::size_t kLeaves = 50;
  const Scratch scratch;
  std::vector<std::vector<float>> leaves(kLeaves);
  for (std::vector<float>& leaf : leaves) {
    leaf.resize(megabytes * 1'000'000 / kLeaves / sizeof(float));
    std::iota(leaf.begin(), leaf.end(), 0.0F);
  }
  const optx::TreeRef params = leaves;
  optx::EmptyState state;
  const double before = peak_megabytes();
  const std::vector<double> saving =
      bench::median_seconds(rounds, {[&] { plain_transfer(scratch / "plain", leaves, true); },
                                     [&] { optx::save_checkpoint(scratch / "checkpoint", params, state); }});
  const std::vector<double> restoring = bench::median_seconds(
      rounds, {[&] { plain_transfer(scratch / "plain", leaves, false); },
               [&] { optx::restore_checkpoint(scratch / "checkpoint", params, state); }});

  const std::string size = std::to_string(megabytes) + " MB";
  print_row("save " + size, "ms", 1000 * saving[1]);
  print_row("save " + size, "times a plain write and sync", saving[1] / saving[0], "at most 1.5");
  print_row("restore " + size, "ms", 1000 * restoring[1]);
  print_row("restore " + size, "times a one-thread read", restoring[1] / restoring[0], "at most 1.5");
  print_row("save and restore " + size, "growth of peak memory, MB", peak_megabytes() - before, "at most 50");
}

/// From reading the files to the new matrix of 4 columns. The new tokens are shuffled, and a tenth are
/// unknown.
void measure_remap_time(std::size_t fewer_tokens, int rounds) {
  const Scratch scratch;
  std::vector<std::function<void()>> calls;
  for (const std::size_t tokens : {fewer_tokens, 10 * fewer_tokens}) {
    const std::string stem = (scratch / std::to_string(tokens)).string();
    save_ones(stem, tokens, 4);
    write_tokens(stem + ".old", 0, tokens, false);
    write_tokens(stem + ".new", tokens / 10, tokens, true);
    calls.emplace_back([stem] {
      optx::load_and_remap_matrix(stem, "w",
                                  {.old_row_vocab = stem + ".old", .new_row_vocab = stem + ".new"});
    });
  }
  const std::vector<double> seconds = bench::median_seconds(rounds, calls);
  const std::string task = "remap " + std::to_string(10 * fewer_tokens) + " tokens";
  print_row(task, "ms", 1000 * seconds[1]);
  print_row(task, "times a tenth as many", seconds[1] / seconds[0], "at most 15");
}

}  // namespace

int main(int argc, char** argv) try {
  const bool quick = bench::is_quick(argc, argv);
  measure_remap_memory(quick ? 1'000 : 16'000);
  measure_checkpoint(quick ? 20 : 1'000, quick ? 3 : 11);
  measure_remap_time(quick ? 10'000 : 1'000'000, quick ? 3 : 5);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
