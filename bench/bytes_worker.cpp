// The physical limit: loops that move a step's bytes in place and compute next to nothing.
// A step's name lists its passes. "1r0w,1r3w" reads one stream, then reads one and rewrites three.

#include <omp.h>
#include <sys/mman.h>

#include <cstdlib>
#include <functional>
#include <memory>
#include <numeric>
#include <sstream>

#include "worker.hpp"

namespace bench {
namespace {

/// The widest vector of the CPU, and a cache line of them.
using Vector = float __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));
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

  void sweep(Pass pass) {
    float total = 0;
#pragma omp parallel reduction(+ : total) if (length_ * line_values >= fewest_threaded_values)
    {
      const std::size_t thread = omp_get_thread_num();
      const std::size_t threads = omp_get_num_threads();
      total += sweep_lines(pass, length_ * thread / threads, length_ * (thread + 1) / threads);
    }
    sink_ = total;
  }

 private:
  float sweep_lines(Pass pass, std::size_t first, std::size_t last) {
    // One page is in flight, shared among the streams.
    const std::size_t ahead = page_lines / pass.streams();
    const std::size_t stride = stride_;
    Line* const lines = lines_.get();
    Vector total = {};
    for (std::size_t i = first; i < last; ++i) {
      Line* line = lines + i;
      Vector sum = {};
      for (std::size_t k = 0; k < pass.read; ++k, line += stride) {
        __builtin_prefetch(line + ahead);
        for (const Vector& vector : line->vectors) sum += vector;
      }
      for (std::size_t k = 0; k < pass.rewritten; ++k, line += stride) {
        __builtin_prefetch(line + ahead, 1);
        for (Vector& vector : line->vectors) vector += sum + 1;
      }
      total += sum;
    }
    return total[0];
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
  return [passes, streams = Streams(count, values)]() mutable {
    for (const Pass& pass : passes) streams.sweep(pass);
  };
}

}  // namespace
}  // namespace bench

int main() { bench::serve(std::to_string(8 * sizeof(bench::Vector)) + "-bit vectors", bench::make_step); }
