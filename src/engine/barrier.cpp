#include "engine/barrier.hpp"

#include <algorithm>
#include <optional>

#include "engine/plan.hpp"
#include "engine/rows.hpp"
#include "engine/threads.hpp"
#include "engine/tiles.hpp"
#include "tree/elements.hpp"

namespace optx::detail {
namespace {

/// The factor of an operation that only multiplies by a single number.
std::optional<double> factor_of(const Op* op) {
  if (op == nullptr) return std::nullopt;
  if (op->kernels == &builtin_kernels<ScaleRule>()) return static_cast<const ScaleRule*>(op->payload)->factor;
  if (op->kernels != &builtin_kernels<ScalesRule>()) return std::nullopt;
  const auto [first, second, third] = static_cast<const ScalesRule*>(op->payload)->factors;
  return second == 1 && third == 1 ? std::optional(first) : std::nullopt;
}

// Each barrier leaves a factor behind, and a trip through the tile costs more than a product.
void merge_scalings(Leaf& leaf, Arena& arena) {
  for (Op* op = leaf.first; op != nullptr; op = op->next) {
    const std::optional<double> first = factor_of(op);
    if (!first || !factor_of(op->next)) continue;
    ScalesRule& merged = *arena.make(ScalesRule{{}, {*first, 1, 1}});
    for (std::size_t i = 1; i < std::size(merged.factors); ++i) {
      const std::optional<double> next = factor_of(op->next);
      if (!next) break;
      merged.factors[i] = *next;
      leaf.remove(op->next);
    }
    op->kernels = &builtin_kernels<ScalesRule>();
    op->payload = &merged;
  }
}

/// True if an operand of `sum` is the update, or is written by an operation before it.
bool depends_on_pending(const TensorView* operand, const Op& sum) {
  if (operand == nullptr) return true;
  for (const Op* op = sum.previous; op != nullptr; op = op->previous) {
    for (std::size_t i = 0; op->kind == Op::Kind::rule && i < op->kernels->operands; ++i) {
      if ((op->kernels->writes >> i & 1U) != 0 && op->operands[i]->data() == operand->data()) return true;
    }
  }
  return false;
}

class WholeLeafRun {
 public:
  WholeLeafRun(Leaf& leaf, WorkerScratch& scratch, std::size_t threads)
      : leaf_(leaf), scratch_(scratch), threads_(threads), count_(leaf.domain().count()) {}

  WholeLeafRun(const WholeLeafRun&) = delete;
  ~WholeLeafRun() {
    scratch_.leaf.reset();
    scratch_.temporaries.reset();
  }

  // Operations are removed from the leaf as they are done with.
  void run() {
    for (Op* op = leaf_.first; op != nullptr; op = op->next) {
      if (op->kind != Op::Kind::barrier) continue;
      const auto& barrier = *static_cast<const Barrier*>(op->payload);
      if (barrier.of_sums != nullptr) {
        finish_sums(*op, barrier);
      } else if (leaf_.is_double()) {
        transform(*op, barrier, barrier.of_doubles);
      } else {
        transform(*op, barrier, barrier.of_floats);
      }
      leaf_.remove(op);
    }
    merge_scalings(leaf_, scratch_.temporaries);
    if (leaf_.first != nullptr || leaf_.destination != nullptr)
      run_segment({&leaf_, leaf_.first, nullptr, leaf_.destination});
    leaf_.source = nullptr;
  }

 private:
  void run_segment(const Segment& segment) const {
    constexpr std::size_t kShare = 16 * kBlock;
    if (threads_ == 1) return run_tiles(segment, 0, count_);
    run_tasks((count_ + kShare - 1) / kShare, threads_, [&](std::size_t task, std::size_t) {
      run_tiles(segment, task * kShare, std::min(count_, (task + 1) * kShare));
    });
  }

  void* stored() {
    if (stored_.data() == nullptr) {
      void* data =
          scratch_.leaf.array<char>(std::max<std::size_t>(count_, 1) * size_of(leaf_.arithmetic())).data();
      stored_ = TensorView(data, leaf_.arithmetic(), leaf_.domain());
    }
    return const_cast<void*>(stored_.data());
  }

  void continue_from_stored(const Op& stop) {
    leaf_.source = &stored_;
    leaf_.source_is_rows = leaf_.on_rows;
    while (leaf_.first != &stop) leaf_.remove(leaf_.first);
  }

  void finish_sums(const Op& stop, const Barrier& barrier) {
    const Op* first_sum = &stop;
    bool waits = false;
    while (first_sum->previous != nullptr && first_sum->previous->kind == Op::Kind::sum) {
      first_sum = first_sum->previous;
      waits = waits || depends_on_pending(first_sum->operands[0], *first_sum) ||
              depends_on_pending(first_sum->operands[1], *first_sum);
    }
    bool must_store = false;
    for (const Op* op = leaf_.first; waits && op != first_sum; op = op->next)
      must_store = must_store || !op->replayable;
    run_segment({&leaf_, waits ? leaf_.first : first_sum, &stop, must_store ? stored() : nullptr});

    LeafSums sums{leaf_, barrier.lazy_rows ? count_ : leaf_.shape->count(), {}, stop.operands};
    std::size_t index = 0;
    for (const Op* sum = first_sum; sum != &stop; sum = sum->next) {
      sums.sums.at(index++) = total_of(*sum, leaf_);
      leaf_.remove(sum);
    }
    if (must_store) continue_from_stored(stop);
    const long double factor = barrier.of_sums(barrier.function, sums);
    if (barrier.scale != nullptr) *barrier.scale = wide_scale(factor, leaf_.arithmetic());
  }

  template <class T>
  void transform(const Op& stop, const Barrier& barrier, void (*function)(const void*, const WholeLeaf<T>&)) {
    const TensorView* source = leaf_.source;
    const bool ready = leaf_.first == &stop && source != nullptr && source->is_contiguous() &&
                       source->dtype() == dtype_of<T>() && leaf_.source_is_rows == leaf_.on_rows;
    T* const out = static_cast<T*>(stored());
    if (!ready) run_segment({&leaf_, leaf_.first, &stop, out});
    function(barrier.function, {leaf_, leaf_.domain(), ready ? static_cast<const T*>(source->data()) : out,
                                out, stop.operands, scratch_.temporaries});
    scratch_.temporaries.reset();
    continue_from_stored(stop);
  }

  Leaf& leaf_;
  WorkerScratch& scratch_;
  std::size_t threads_;
  std::size_t count_;
  TensorView stored_;
};

}  // namespace

void LeafSums::set_scalar(std::size_t operand, double value) const {
  convert(&value, DType::f64, const_cast<void*>(operands[operand]->data()), operands[operand]->dtype(), 1);
}

template <class T>
T* WholeLeaf<T>::open(std::size_t operand) const {
  const TensorView& tensor = *operands[operand];
  if (!leaf.on_rows && tensor.is_contiguous() && tensor.dtype() == dtype_of<T>())
    return static_cast<T*>(const_cast<void*>(tensor.data()));
  const std::size_t count = leaf.on_rows ? shape.count() : tensor.size();
  T* const values = temporary(count);
  double raw[kTile];
  for (std::size_t first = 0; first < count; first += kTile) {
    const std::size_t run = std::min(kTile, count - first);
    if (leaf.on_rows) {
      gather_rows(tensor, *leaf.rows, first, run, raw);
    } else {
      gather(tensor, first, run, raw);
    }
    convert(raw, tensor.dtype(), values + first, dtype_of<T>(), run);
  }
  return values;
}

// What is written is state, which is contiguous, and never while the leaf is on its rows.
template <class T>
void WholeLeaf<T>::write_back(std::size_t operand, const T* values) const {
  const TensorView& tensor = *operands[operand];
  if (values != tensor.data())
    convert(values, dtype_of<T>(), const_cast<void*>(tensor.data()), tensor.dtype(), tensor.size());
}

template struct WholeLeaf<float>;
template struct WholeLeaf<double>;

ScalesRule wide_scale(long double factor, DType arithmetic) {
  const long double limit = arithmetic == DType::f64 ? 1e300L : 1e35L;
  const long double magnitude = std::abs(factor);
  if (magnitude == 0 || !std::isfinite(magnitude) || (magnitude < limit && magnitude > 1 / limit))
    return {{}, {static_cast<double>(factor), 1, 1}};
  const long double root = std::sqrt(magnitude);
  return {{}, {static_cast<double>(root), static_cast<double>(factor / root), 1}};
}

void run_whole_leaf(Leaf& leaf, WorkerScratch& scratch, std::size_t threads) {
  WholeLeafRun(leaf, scratch, threads).run();
}

}  // namespace optx::detail
