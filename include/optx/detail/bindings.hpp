// Keeps `auto [count, mu, nu] = state` compiling for a struct that has gained fields since it was released.
#pragma once

#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

/// Written inside such a struct, with the fields that a structured binding names.
#define OPTX_DETAIL_BINDS(...)                                 \
  auto optx_bound() { return std::tie(__VA_ARGS__); }          \
  template <std::size_t kIndex>                                \
  auto& get()& {                                               \
    return std::get<kIndex>(std::tie(__VA_ARGS__));            \
  }                                                            \
  template <std::size_t kIndex>                                \
  const auto& get() const& {                                   \
    return std::get<kIndex>(std::tie(__VA_ARGS__));            \
  }                                                            \
  template <std::size_t kIndex>                                \
  auto&& get()&& {                                             \
    return std::move(std::get<kIndex>(std::tie(__VA_ARGS__))); \
  }

namespace optx::detail {

template <class S>
using BoundFields = decltype(std::declval<S&>().optx_bound());

template <class S>
concept HasBoundFields = !std::is_const_v<S> && requires { typename BoundFields<S>; };

}  // namespace optx::detail

template <optx::detail::HasBoundFields S>
struct std::tuple_size<S> : std::tuple_size<optx::detail::BoundFields<S>> {};

template <std::size_t kIndex, optx::detail::HasBoundFields S>
struct std::tuple_element<kIndex, S>
    : std::remove_reference<std::tuple_element_t<kIndex, optx::detail::BoundFields<S>>> {};
