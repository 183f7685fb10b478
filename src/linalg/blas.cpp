#include "linalg/blas.hpp"

#ifdef _OPENMP
#include <omp.h>
#endif

#include <bit>
#include <condition_variable>
#include <cstdint>
#include <limits>
#include <mutex>
#include <utility>

#include "engine/arena.hpp"
#include "system/system.hpp"

// Libraries take integers of 32 or of 64 bits, always by address. One of 64 serves both, since its low half
// comes first.
static_assert(std::endian::native == std::endian::little);
using BlasInt = std::int64_t;

// Fortran passes the length of each string after the other arguments.
template <class T>
using Gemm = void(const char*, const char*, const BlasInt*, const BlasInt*, const BlasInt*, const T*,
                  const T*, const BlasInt*, const T*, const BlasInt*, const T*, T*, const BlasInt*,
                  std::size_t, std::size_t);
template <class T>
using Syrk = void(const char*, const char*, const BlasInt*, const BlasInt*, const T*, const T*,
                  const BlasInt*, const T*, T*, const BlasInt*, std::size_t, std::size_t);

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
Gemm<float> sgemm_;
Gemm<double> dgemm_;
Syrk<float> ssyrk_;
Syrk<double> dsyrk_;
void dsyevd_(const char*, const char*, const BlasInt*, double*, const BlasInt*, double*, double*,
             const BlasInt*, BlasInt*, const BlasInt*, BlasInt*, std::size_t, std::size_t);
void dgesdd_(const char*, const BlasInt*, const BlasInt*, double*, const BlasInt*, double*, double*,
             const BlasInt*, double*, const BlasInt*, double*, const BlasInt*, BlasInt*, BlasInt*,
             std::size_t);
void dgeqrf_(const BlasInt*, const BlasInt*, double*, const BlasInt*, double*, double*, const BlasInt*,
             BlasInt*);
void dorgqr_(const BlasInt*, const BlasInt*, const BlasInt*, double*, const BlasInt*, const double*, double*,
             const BlasInt*, BlasInt*);

// A weak function is null unless the program has it. Which library answers is settled only then: libtorch
// may bring MKL. A static OpenBLAS gives up only the functions that are asked for outright.
#ifdef OPTX_HAS_OPENBLAS
#define OPTX_FROM_OPENBLAS
#else
#define OPTX_FROM_OPENBLAS [[gnu::weak]]
#endif
OPTX_FROM_OPENBLAS int openblas_get_parallel();
OPTX_FROM_OPENBLAS int openblas_get_num_threads();
OPTX_FROM_OPENBLAS void openblas_set_num_threads(int);
OPTX_FROM_OPENBLAS char* openblas_get_corename();
[[gnu::weak]] int MKL_Set_Num_Threads_Local(int);
}
// NOLINTEND(readability-identifier-naming)

namespace optx::detail::blas {
namespace {

#ifdef OPTX_HAS_BLAS
constexpr bool kHasBlas = true;
#else
constexpr bool kHasBlas = false;
#endif

template <class Function>
bool is_linked(Function* function) {
  return function != nullptr;
}

/// What openblas_get_parallel() says; `other` for any other library too.
enum class Threading : std::uint8_t { serial, own_pool, other };

Threading threading() {
  return is_linked(&openblas_get_parallel) ? static_cast<Threading>(openblas_get_parallel())
                                           : Threading::other;
}

/// Counts the threads that are inside the library.
class Gate {
 public:
  void enter() {
    std::unique_lock entry(entry_);
    const std::scoped_lock lock(mutex_);
    // OpenBLAS's own pool has one size for the whole process, which the last to leave puts back.
    if (inside_++ == 0 && threading() == Threading::own_pool) {
      pool_size_ = openblas_get_num_threads();
      if (pool_size_ != 1) openblas_set_num_threads(1);
    }
    // A serial OpenBLAS may have no locks around its buffers, so the calls take turns.
    if (threading() == Threading::serial) entry.release();
  }

  void leave() {
    const std::scoped_lock lock(mutex_);
    if (threading() == Threading::serial) entry_.unlock();
    if (--inside_ > 0) return;
    if (pool_size_ != 1) openblas_set_num_threads(pool_size_);
    is_empty_.notify_one();
  }

  /// Waits until no thread is inside, and lets none in until `open`.
  void close() {
    entry_.lock();
    std::unique_lock lock(mutex_);
    is_empty_.wait(lock, [&] { return inside_ == 0; });
  }
  void open() { entry_.unlock(); }

 private:
  std::mutex entry_;
  std::mutex mutex_;
  std::condition_variable is_empty_;
  int inside_ = 0;
  int pool_size_ = 1;
};

/// Never destroyed, since a thread may still be stepping at the exit.
Gate& gate() {
  static auto* const instance = new Gate;
  return *instance;
}

// A child would inherit the locks of a thread that is inside, the library's too, but not the thread.
[[maybe_unused]] const bool kHandlesForks =
    (gate(), os::on_fork([] { gate().close(); }, [] { gate().open(); }, [] { gate().open(); }), true);

/// A guard, under which BLAS does not split the calling thread's work among threads.
class OneThread {
 public:
  OneThread() : openmp_(set_openmp_threads(1)), mkl_(set_mkl_threads(1)) { gate().enter(); }
  OneThread(const OneThread&) = delete;
  ~OneThread() {
    gate().leave();
    set_mkl_threads(mkl_);
    set_openmp_threads(openmp_);
  }

 private:
  // Each returns the count that it replaces.
  static int set_openmp_threads(int count) {
#ifdef _OPENMP
    const int usual = omp_get_max_threads();
    omp_set_num_threads(count);
    return usual;
#else
    return count;
#endif
  }
  static int set_mkl_threads(int count) {
    return is_linked(&MKL_Set_Num_Threads_Local) ? MKL_Set_Num_Threads_Local(count) : 0;
  }

  int openmp_;
  int mkl_;
};

/// A matrix as BLAS is told of it. BLAS reads memory by columns.
struct Described {
  template <class T>
  explicit Described(Matrix<T> matrix)
      : flag(matrix.by_columns ? "N" : "T"),
        rows(static_cast<BlasInt>(matrix.rows)),
        columns(static_cast<BlasInt>(matrix.columns)),
        stride(static_cast<BlasInt>(matrix.stride)) {}

  bool fits() const { return std::max({rows, columns, stride}) <= std::numeric_limits<std::int32_t>::max(); }

  const char* flag;
  BlasInt rows;
  BlasInt columns;
  BlasInt stride;
};

template <class T>
void plain_gemm(T alpha, Matrix<const T> a, Matrix<const T> b, T beta, Matrix<T> c) {
  for (std::size_t j = 0; j < c.columns; ++j) {
    T* const result = &c(0, j);
    for (std::size_t i = 0; i < c.rows; ++i) result[i] = beta == 0 ? 0 : beta * result[i];
    for (std::size_t k = 0; a.by_columns && k < a.columns; ++k) {
      const T factor = alpha * b(k, j);
      const T* const column = &a(0, k);
      for (std::size_t i = 0; i < c.rows; ++i) result[i] += factor * column[i];
    }
    for (std::size_t i = 0; !a.by_columns && i < c.rows; ++i) {
      T total = 0;
      for (std::size_t k = 0; k < a.columns; ++k) total += a(i, k) * b(k, j);
      result[i] += alpha * total;
    }
  }
}

template <class T, class Single, class Double>
constexpr auto* for_type(Single* for_floats, Double* for_doubles) {
  constexpr std::size_t kChoice = std::is_same_v<T, float> ? 0 : 1;
  return std::get<kChoice>(std::pair(for_floats, for_doubles));
}

}  // namespace

std::string kernel_name() { return is_linked(&openblas_get_corename) ? openblas_get_corename() : ""; }

template <class T>
void gemm(T alpha, MatrixInput<T> a, MatrixInput<T> b, T beta, Matrix<T> c) {
  if (!c.by_columns) {
    a = std::exchange(b, a.transposed()).transposed();
    c = c.transposed();
  }
  if constexpr (kHasBlas) {
    if (const Described left(a), right(b), result(c); left.fits() && right.fits() && result.fits()) {
      const OneThread alone;
      return for_type<T>(sgemm_, dgemm_)(left.flag, right.flag, &result.rows, &result.columns, &left.columns,
                                         &alpha, a.data, &left.stride, b.data, &right.stride, &beta, c.data,
                                         &result.stride, 1, 1);
    }
  }
  plain_gemm(alpha, a, b, beta, c);
}

template <class T>
void syrk(T alpha, MatrixInput<T> a, T beta, Matrix<T> c) {
  if constexpr (kHasBlas) {
    if (const Described left(a), result(c); left.fits() && result.fits()) {
      const OneThread alone;
      return for_type<T>(ssyrk_, dsyrk_)(c.by_columns ? "L" : "U", left.flag, &left.rows, &left.columns,
                                         &alpha, a.data, &left.stride, &beta, c.data, &result.stride, 1, 1);
    }
  }
  gemm(alpha, a, a.transposed(), beta, c);
}

template void gemm(float, MatrixInput<float>, MatrixInput<float>, float, Matrix<float>);
template void gemm(double, MatrixInput<double>, MatrixInput<double>, double, Matrix<double>);
template void syrk(float, MatrixInput<float>, float, Matrix<float>);
template void syrk(double, MatrixInput<double>, double, Matrix<double>);

#ifdef OPTX_HAS_LAPACK

bool has_lapack() { return true; }

bool syevd(Matrix<double> matrix, std::span<double> eigenvalues) {
  const Described a(matrix);
  // What LAPACK asks for at least, and room for its blocked steps.
  const BlasInt reals = 1 + 70 * a.rows + 2 * a.rows * a.rows;
  const BlasInt integers = 3 + 5 * a.rows;
  Arena workspace;
  BlasInt failure = 0;
  const OneThread alone;
  dsyevd_("V", "L", &a.rows, matrix.data, &a.stride, eigenvalues.data(),
          workspace.array<double>(static_cast<std::size_t>(reals)).data(), &reals,
          workspace.array<BlasInt>(static_cast<std::size_t>(integers)).data(), &integers, &failure, 1, 1);
  return failure == 0;
}

bool geqrf_orgqr(Matrix<double> matrix) {
  const Described a(matrix);
  const BlasInt reals = 128 * a.rows;
  Arena workspace;
  double* const work = workspace.array<double>(static_cast<std::size_t>(reals)).data();
  double* const scales = workspace.array<double>(matrix.rows).data();
  BlasInt failure = 0;
  const OneThread alone;
  dgeqrf_(&a.rows, &a.rows, matrix.data, &a.stride, scales, work, &reals, &failure);
  if (failure == 0)
    dorgqr_(&a.rows, &a.rows, &a.rows, matrix.data, &a.stride, scales, work, &reals, &failure);
  return failure == 0;
}

bool gesdd(Matrix<double> matrix, Matrix<double> left, Matrix<double> right) {
  const Described a(matrix);
  const Described u(left);
  const Described v(right);
  const BlasInt reals = 4 * u.columns * u.columns + 7 * u.columns + 64 * (a.rows + a.columns);
  if (!a.fits() || reals > std::numeric_limits<std::int32_t>::max()) return false;
  Arena workspace;
  BlasInt failure = 0;
  const OneThread alone;
  dgesdd_("S", &a.rows, &a.columns, matrix.data, &a.stride, workspace.array<double>(left.columns).data(),
          left.data, &u.stride, right.data, &v.stride,
          workspace.array<double>(static_cast<std::size_t>(reals)).data(), &reals,
          workspace.array<BlasInt>(8 * left.columns).data(), &failure, 1);
  return failure == 0;
}

#else

bool has_lapack() { return false; }
bool gesdd(Matrix<double>, Matrix<double>, Matrix<double>) { return false; }
bool syevd(Matrix<double>, std::span<double>) { return false; }
bool geqrf_orgqr(Matrix<double>) { return false; }

#endif

}  // namespace optx::detail::blas
