// Leaves as xtensor arrays. The other direction needs no header: see Tensor and TreeView.
#pragma once

#if __has_include(<xtensor/containers/xarray.hpp>)
#include <xtensor/containers/xadapt.hpp>
#include <xtensor/containers/xarray.hpp>
#include <xtensor/generators/xbuilder.hpp>
#else
#include <xtensor/xadapt.hpp>
#include <xtensor/xarray.hpp>
#include <xtensor/xbuilder.hpp>
#endif

#include <span>
#include <vector>

#include "optx/tree_view.hpp"

namespace optx {
namespace detail {

template <class T>
auto adapt(std::span<T> values, const Shape& shape) {
  return xt::adapt(values.data(), values.size(), xt::no_ownership(),
                   std::vector<std::size_t>(shape.begin(), shape.end()));
}

}  // namespace detail

/// An xtensor adaptor over a leaf's own memory, which must be contiguous and hold values of type T. The
/// adaptor is writable if the leaf is, and cannot be given another size.
template <Element T, class Leaf>
auto as_xtensor(Leaf& leaf) {
  if constexpr (requires { leaf.tensor(); }) {
    auto&& tensor = leaf.tensor();
    return as_xtensor<T>(tensor);
  } else {
    return detail::adapt(leaf.template values<T>(), leaf.shape());
  }
}

/// An xtensor adaptor over a child of a TreeView or TreeRef, as in `as_xtensor<float>(view["bias"])`.
template <Element T, class View>
  requires std::is_base_of_v<TreeView, View>
auto as_xtensor(View&& leaf) {
  return as_xtensor<T>(leaf);
}

}  // namespace optx
