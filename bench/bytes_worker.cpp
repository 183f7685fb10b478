// The limit: the fastest of several loops that move a step's bytes in place and compute next to nothing.
// A step's name lists its passes. "1r0w,1r3w" reads one stream, then reads one and rewrites three.

#include <omp.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <memory>
#include <numeric>
#include <sstream>

#include "worker.hpp"

namespace bench {
namespace {

/// The widest vector of the CPU, and a cache line of them.
using Vector = unsigned __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));
struct alignas(64) Line {
  Vector vectors[64 / sizeof(Vector)];
};

constexpr std::size_t line_values = sizeof(Line) / sizeof(float);
constexpr std::size_t page_lines = 4096 / sizeof(Line);
constexpr std::size_t fewest_threaded_values = std::size_t{1} << 16;

struct Pass {
  std::size_t read = 0;
  std::size_t rewritten = 0;

  std::size_t streams() const { return read + rewritten; }
};

/// One way to go through the streams. Which is fastest depends on the processor and on their number.
struct Loop {
  /// How many lines ahead it prefetches; 0 for not at all.
  std::size_t ahead;
  /// It takes one stream at a time for this many lines.
  std::size_t run;
  /// Threads take pieces as they come free, and not a half each.
  bool shares;
};

std::vector<Loop> all_loops() {
  std::vector<Loop> loops;
  for (const std::size_t ahead : {0, 8, 16, 32, 64}) {
    for (const std::size_t run : {1, 4, 16})
      loops.insert(loops.end(), {{ahead, run, false}, {ahead, run, true}});
  }
  return loops;
}

/// optx asks for huge pages too.
std::shared_ptr<Line> zeroed_huge_pages(std::size_t lines) {
  constexpr std::size_t huge_page = std::size_t{2} << 20;
  const std::size_t bytes = (lines * sizeof(Line) / huge_page + 1) * huge_page;
  std::shared_ptr<Line> memory(static_cast<Line*>(std::aligned_alloc(huge_page, bytes)), &std::free);
  if (!memory) throw std::bad_alloc();
  madvise(memory.get(), bytes, MADV_HUGEPAGE);
  std::uninitialized_value_construct_n(memory.get(), lines);
  return memory;
}

class Streams {
 public:
  /// Each stream starts at another offset in its page, against 4K aliasing, and has room to prefetch past its
  /// end.
  Streams(std::size_t count, std::size_t values)
      : length_((values + line_values - 1) / line_values),
        stride_((length_ / page_lines + 2) * page_lines + 9),
        lines_(zeroed_huge_pages(count * stride_)) {}

  void sweep(Pass pass, Loop loop) {
    const auto threads =
        static_cast<std::size_t>(length_ * line_values >= fewest_threaded_values ? omp_get_max_threads() : 1);
    const std::size_t pieces = loop.shares ? std::max(threads, length_ / 8192) : threads;
    const auto run = loop.run == 1   ? &Streams::sweep_lines<1>
                     : loop.run == 4 ? &Streams::sweep_lines<4>
                                     : &Streams::sweep_lines<16>;
    const auto start_of = [&](std::size_t piece) { return (length_ * piece / pieces + 15) / 16 * 16; };
    float total = 0;
#pragma omp parallel reduction(+ : total) if (threads > 1)
    if (loop.shares) {
#pragma omp for schedule(dynamic)
      for (std::size_t piece = 0; piece < pieces; ++piece)
        total += (this->*run)(pass, loop.ahead, start_of(piece), start_of(piece + 1));
    } else {
      const std::size_t piece = omp_get_thread_num();
      total += (this->*run)(pass, loop.ahead, start_of(piece), start_of(piece + 1));
    }
    sink_ = total;
  }

  /// Tries all the loops, and then the better half again and again, so that one lucky time does not decide.
  Loop fastest_loop(Pass pass) {
    std::vector<std::pair<double, Loop>> tried;
    for (const Loop loop : all_loops()) tried.emplace_back(0, loop);
    for (; tried.size() > 1; tried.resize((tried.size() + 1) / 2)) {
      for (auto& [seconds, loop] : tried) {
        const double start = omp_get_wtime();
        for (std::size_t lines = 0; lines < (std::size_t{1} << 21); lines += length_) sweep(pass, loop);
        seconds += omp_get_wtime() - start;
      }
      std::ranges::sort(tried, {}, &std::pair<double, Loop>::first);
    }
    return tried.front().second;
  }

 private:
  template <std::size_t kRun>
  float sweep_lines(Pass pass, std::size_t ahead, std::size_t first, std::size_t last) {
    const std::size_t stride = stride_;
    Line* const lines = lines_.get();
    // Integers, whose sums do not wait on each other for as long as those of floats do.
    Vector total = {};
    for (std::size_t i = first; i < last; i += kRun) {
      Line* start = lines + i;
      for (std::size_t k = 0; k < pass.read; ++k, start += stride) {
        for (const Line* line = start; line < start + kRun; ++line) {
          if (ahead > 0) __builtin_prefetch(line + ahead);
          for (const Vector& vector : line->vectors) total += vector;
        }
      }
      for (std::size_t k = 0; k < pass.rewritten; ++k, start += stride) {
        for (Line* line = start; line < start + kRun; ++line) {
          if (ahead > 0) __builtin_prefetch(line + ahead);
          for (Vector& vector : line->vectors) vector += 1;
        }
      }
    }
    unsigned sum = 0;
    for (std::size_t lane = 0; lane < sizeof(Vector) / sizeof(unsigned); ++lane) sum += total[lane];
    return static_cast<float>(sum);
  }

  std::size_t length_;
  std::size_t stride_;
  std::shared_ptr<Line> lines_;
  volatile float sink_ = 0;  // Keeps a pass that only reads from being optimised away.
};

std::vector<Pass> read_passes(const std::string& name) {
  std::vector<Pass> passes;
  std::istringstream text(name);
  Pass pass;
  for (char letter = 0; text >> pass.read >> letter >> pass.rewritten >> letter; text >> letter) {
    passes.push_back(pass);
  }
  return passes;
}

Step make_step(const std::string& name, const std::vector<Shape>& shapes) {
  const std::vector<Pass> passes = read_passes(name);
  if (passes.empty()) return nullptr;
  std::size_t count = 0;
  for (const Pass& pass : passes) count = std::max(count, pass.streams());
  std::size_t values = 0;
  for (const Shape& shape : shapes) {
    values += std::reduce(shape.begin(), shape.end(), std::size_t{1}, std::multiplies());
  }
  Streams streams(count, values);
  std::vector<Loop> loops(passes.size());
  std::ranges::transform(passes, loops.begin(), [&](Pass pass) { return streams.fastest_loop(pass); });
  return [=]() mutable {
    for (std::size_t i = 0; i < passes.size(); ++i) streams.sweep(passes[i], loops[i]);
  };
}

}  // namespace
}  // namespace bench

int main() { bench::serve(std::to_string(8 * sizeof(bench::Vector)) + "-bit vectors", bench::make_step); }
