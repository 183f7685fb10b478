#include "optimizers/matrix/preconditioners.hpp"

#include "engine/record/sweep.hpp"
#include "linalg/blas.hpp"
#include "linalg/products.hpp"
#include "support/fail.hpp"
#include "system/system.hpp"
#include "tree/init_context.hpp"

namespace optx::detail {
namespace {

bool is_in_the_middle(AxisSplit split) { return split.outer > 1 && split.inner > 1; }

/// The array with a row for each index on the first or the last axis.
template <class T>
Matrix<T> fibres_of(T* x, AxisSplit split) {
  return split.outer == 1 ? Matrix<T>{x, split.extent, split.inner}
                          : Matrix<T>{x, split.outer, split.extent}.transposed();
}

/// fibres_of for a middle axis, which takes a copy in `room`, with the axes before it moved to the end.
template <class T>
Matrix<T> fibres_moved_first(const T* x, AxisSplit split, T* room) {
  copy_matrix(Matrix<const T>{x, split.outer, split.extent * split.inner},
              Matrix<T>{room, split.extent * split.inner, split.outer}.transposed());
  return {room, split.extent, split.inner * split.outer};
}

/// Asks the system for the pages without touching them, which takes no time.
bool has_room_for(std::size_t bytes) {
  if (bytes < std::size_t{1} << 20) return true;
  void* const pages = os::map_zeros(bytes);
  if (pages != nullptr) os::unmap(pages, bytes);
  return pages != nullptr;
}

}  // namespace

void require_lapack(std::string_view function) {
  if (!blas::has_lapack())
    fail(function,
         "needs BLAS and LAPACK, and optx was built without them; install OpenBLAS and build it again");
}

void require_side(std::string_view function, const std::string& path, std::size_t side,
                  std::string_view option) {
  if (side > blas::kLongestSide)
    fail(function, "expected a preconditioner of at most {} rows for '{}', got {}; lower {}",
         blas::kLongestSide, path, side, option);
}

void require_memory(std::string_view function, FunctionRef<std::string()> quoted_path, std::size_t bytes,
                    std::string_view advice) {
  if (!has_room_for(bytes))
    fail(function, "expected {} bytes of memory to decompose the matrices of {}, and could not get them; {}",
         bytes, quoted_path(), advice);
}

void require_memory(std::string_view function, const TreeView& params,
                    FunctionRef<MatrixBytes(const TensorView&)> bytes_of, std::string_view advice) {
  if (context_of(params).untouched_zeros) return;  // Those matrices may never be used.
  MatrixBytes all{};
  std::size_t most = 0;
  std::string largest;
  for_each_tensor(params, [&](const Path& path, const TensorView& param) {
    if (!is_float(param.dtype())) return;
    const MatrixBytes own = bytes_of(param);
    all = {all.state + own.state, std::max(all.decomposition, own.decomposition)};
    if (own.state + own.decomposition <= most) return;
    most = own.state + own.decomposition;
    largest = path.quoted();
  });
  if (!has_room_for(all.state + all.decomposition))
    fail(function,
         "expected {} bytes of memory for the preconditioners, of which {} needs {}, and could not get them; "
         "{}",
         all.state + all.decomposition, largest, most, advice);
}

std::size_t values_of_squares(const Shape& shape, AxisSet axes) {
  std::size_t total = 0;
  for (std::size_t axis = 0; axis < shape.rank(); ++axis) total += axes[axis] ? shape[axis] * shape[axis] : 0;
  return total;
}

template <class T>
void AxisProducts<T>::add_grams(const T* x, const Shape& shape, double decay, double weight,
                                const AxisMatrices<T>& factors) const {
  for (std::size_t axis = 0; axis < shape.rank(); ++axis) {
    if (factors[axis].size() == 0) continue;
    const AxisSplit split = split_at(shape, axis);
    const Matrix<const T> fibres =
        is_in_the_middle(split) ? fibres_moved_first(x, split, spare()) : fibres_of(x, split);
    multiply_lower(static_cast<T>(weight), fibres, fibres.transposed(), static_cast<T>(decay), factors[axis],
                   threads_);
  }
}

template <class T>
void AxisProducts<T>::multiply_fibres(const T* x, const Shape& shape, const AxisMatrices<T>& matrices,
                                      T* out) const {
  for (std::size_t axis = 0; axis < shape.rank(); ++axis) {
    if (matrices[axis].size() == 0) continue;
    const AxisSplit split = split_at(shape, axis);
    T* const result = x == out ? spares_[0] : out;
    if (is_in_the_middle(split)) {
      const Matrix<T> moved = fibres_moved_first(x, split, result);
      multiply(matrices[axis], moved, moved.in(spares_[1]), threads_);
      copy_matrix(Matrix<T>{spares_[1], split.extent * split.inner, split.outer}.transposed(),
                  Matrix<T>{result, split.outer, split.extent * split.inner});
    } else {
      multiply(matrices[axis], fibres_of(x, split), fibres_of(result, split), threads_);
    }
    x = result;
  }
  if (x != out) std::copy_n(x, shape.count(), out);
}

template class AxisProducts<float>;
template class AxisProducts<double>;

void FailureCount::count_unless(bool succeeded) const {
  if (!succeeded) __atomic_fetch_add(total_, 1, __ATOMIC_RELAXED);
}

void FailureCount::share(const Updates& updates) const {
  const Scope& scope = scope_of(updates);
  if (scope.combiner == nullptr) return;
  flush_stages(scope);
  Sums failures{static_cast<WideFloat>(*total_ - before_)};
  scope.combiner->add_across(scope.combiner->context, failures);
  *total_ = before_ + static_cast<std::int64_t>(failures[0]);
}

}  // namespace optx::detail
