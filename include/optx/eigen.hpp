// Borrowing Eigen's matrices as leaves. optx.hpp does not include this header; link Eigen yourself.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <type_traits>
#include <utility>

#include "optx/tree_view.hpp"

namespace optx {
namespace detail {

template <class Scalar>
constexpr DType eigen_dtype() {
  if constexpr (std::is_same_v<Scalar, Eigen::half>) {
    return DType::f16;
  } else if constexpr (std::is_same_v<Scalar, Eigen::bfloat16>) {
    return DType::bf16;
  } else {
    static_assert(Element<Scalar>, "optx borrows matrices of floats, halves, integers or bools");
    return dtype_of<Scalar>();
  }
}

template <class Dense>
TensorRef eigen_memory(const Dense& dense) {
  using Scalar = typename Dense::Scalar;
  auto* const data = const_cast<Scalar*>(dense.data());
  const auto rows = static_cast<std::size_t>(dense.rows());
  const auto columns = static_cast<std::size_t>(dense.cols());
  if constexpr (Dense::IsVectorAtCompileTime) {
    return {data, eigen_dtype<Scalar>(), {rows * columns}, {dense.innerStride()}};
  } else {
    return {data, eigen_dtype<Scalar>(), {rows, columns}, {dense.rowStride(), dense.colStride()}};
  }
}

}  // namespace detail

namespace eigen {

/// Borrows a Matrix, Array, Map, Ref, block or transpose, in either storage order, as one leaf: of rank 1 if
/// its type is a vector's, and of rank 2 otherwise. The result is a TreeRef if the memory is writable, and a
/// TreeView if not.
///
/// A Matrix or Array is asked for its pointer and size on each use, so it may be assigned to or resized. A
/// map or block keeps the pointer that it has now. A temporary Matrix, or an expression without memory of its
/// own, gives a TreeView of a copy.
///
///     optx::TreeRef params{{"weight", optx::eigen::borrow(weight)},
///                          {"bias", optx::eigen::borrow(all.col(0))}};
template <class T, class Dense = std::remove_cvref_t<T>>
  requires requires(const Dense& dense) { Dense::IsVectorAtCompileTime, dense.derived().eval(); }
auto borrow(T&& object) {
  using Derived = std::remove_cvref_t<decltype(object.derived())>;
  constexpr bool kOwns = std::is_base_of_v<Eigen::PlainObjectBase<Derived>, Derived>;
  if constexpr ((Derived::Flags & Eigen::DirectAccessBit) == 0 || (kOwns && !std::is_lvalue_reference_v<T>)) {
    return TreeView(Tree(Tensor(detail::eigen_memory(object.derived().eval()))));
  } else {
    const auto find = [&] {
      if constexpr (kOwns) {
        return [owner = &object.derived()] { return detail::eigen_memory(*owner); };
      } else {
        return [memory = detail::eigen_memory(object.derived())] { return memory; };
      }
    }();
    if constexpr (std::is_const_v<std::remove_pointer_t<decltype(object.derived().data())>>) {
      return TreeView::from_function([find] { return TensorView(find()); });
    } else {
      return TreeRef::from_function(find);
    }
  }
}

}  // namespace eigen
}  // namespace optx
