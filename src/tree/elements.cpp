#include "tree/elements.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "support/fail.hpp"

namespace optx::detail {
namespace {

constexpr std::size_t kChunk = 256;

template <std::size_t kBytes>
void copy_strided(const char* from, std::ptrdiff_t from_step, char* to, std::ptrdiff_t to_step,
                  std::ptrdiff_t count) {
  for (std::ptrdiff_t i = 0; i < count; ++i) std::memcpy(to + i * to_step, from + i * from_step, kBytes);
}

void copy_run(const char* from, std::ptrdiff_t from_step, char* to, std::ptrdiff_t to_step, std::size_t count,
              std::size_t width) {
  if (from_step == to_step) {
    std::memcpy(to, from, count * width);
    return;
  }
  const auto copy = width == 4   ? copy_strided<4>
                    : width == 8 ? copy_strided<8>
                    : width == 2 ? copy_strided<2>
                                 : copy_strided<1>;
  copy(from, from_step, to, to_step, static_cast<std::ptrdiff_t>(count));
}

template <bool kToBuffer>
void transfer(const TensorView& tensor, std::size_t first, std::size_t count, char* buffer) {
  const std::size_t width = size_of(tensor.dtype());
  const auto step = static_cast<std::ptrdiff_t>(width);
  const Shape& shape = tensor.shape();
  while (count > 0) {
    auto offset = static_cast<std::ptrdiff_t>(first);
    std::ptrdiff_t stride = 1;
    std::size_t run = count;
    if (!tensor.is_contiguous()) {
      const std::size_t last = shape.rank() - 1;
      offset = 0;
      for (std::size_t axis = shape.rank(), rest = first; axis-- > 0; rest /= shape[axis]) {
        offset += static_cast<std::ptrdiff_t>(rest % shape[axis]) * tensor.strides()[axis];
      }
      stride = tensor.strides()[last];
      run = std::min(count, shape[last] - first % shape[last]);
    }
    char* const memory = static_cast<char*>(const_cast<void*>(tensor.data())) + offset * step;
    if constexpr (kToBuffer) {
      copy_run(memory, stride * step, buffer, step, run, width);
    } else {
      copy_run(buffer, step, memory, stride * step, run, width);
    }
    buffer += run * width;
    first += run;
    count -= run;
  }
}

template <class Visit>
void with_element_type(DType dtype, Visit visit) {
  const auto try_each = [&]<class... T>(T... zero) {
    return ((dtype == dtype_of<T>() && (visit(zero), true)) || ...);
  };
  if (!try_each(float{}, double{}, float16{}, bfloat16{}, bool{}, std::int8_t{}, std::int16_t{},
                std::int32_t{}, std::int64_t{}, std::uint8_t{}, std::uint16_t{}, std::uint32_t{},
                std::uint64_t{})) {
    fail("Tensor", "expected a dtype that can be converted, got {}", to_string(dtype));
  }
}

template <class To, class Wide>
To narrow(Wide value) {
  if constexpr (std::is_same_v<To, bool>) {
    return value != 0;
  } else if constexpr (std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value >= static_cast<Wide>(Limits::max())) return Limits::max();
    return static_cast<To>(std::max(value, static_cast<Wide>(Limits::min())));
  } else {
    return static_cast<std::conditional_t<std::is_same_v<To, double>, double, float>>(value);
  }
}

// Through one wide type, so that the code grows with the number of dtypes and not with its square.
template <class Wide>
void convert_through(const void* from, DType from_dtype, void* to, DType to_dtype, std::size_t count) {
  Wide wide[kChunk];
  for (std::size_t first = 0; first < count; first += kChunk) {
    const std::size_t run = std::min(kChunk, count - first);
    with_element_type(from_dtype, [&]<class From>(From) {
      // A file may hold any byte where it says bool.
      using Stored = std::conditional_t<std::is_same_v<From, bool>, std::uint8_t, From>;
      std::copy_n(static_cast<const Stored*>(from) + first, run, wide);
    });
    with_element_type(to_dtype, [&]<class To>(To) {
      std::transform(wide, wide + run, static_cast<To*>(to) + first,
                     [](Wide value) { return narrow<To>(value); });
    });
  }
}

}  // namespace

void gather(const TensorView& tensor, std::size_t first, std::size_t count, void* buffer) {
  transfer<true>(tensor, first, count, static_cast<char*>(buffer));
}

void scatter(const TensorView& tensor, std::size_t first, std::size_t count, const void* buffer) {
  transfer<false>(tensor, first, count, static_cast<char*>(const_cast<void*>(buffer)));
}

void convert(const void* from, DType from_dtype, void* to, DType to_dtype, std::size_t count) {
  if (from_dtype == to_dtype) {
    if (count > 0) std::memmove(to, from, count * size_of(to_dtype));
  } else if (is_float(from_dtype) || is_float(to_dtype)) {
    convert_through<double>(from, from_dtype, to, to_dtype, count);
  } else {
    convert_through<long double>(from, from_dtype, to, to_dtype, count);
  }
}

void gather_doubles(const TensorView& tensor, std::size_t first, std::size_t count, double* buffer) {
  alignas(8) char raw[kChunk * 8];
  for (std::size_t done = 0; done < count; done += kChunk) {
    const std::size_t run = std::min(kChunk, count - done);
    gather(tensor, first + done, run, raw);
    convert(raw, tensor.dtype(), buffer + done, DType::f64, run);
  }
}

}  // namespace optx::detail
