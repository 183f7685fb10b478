// Models that are tables of rows, such as Gaussian splats. See docs/changing-models.md.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "optx/detail/columns.hpp"
#include "optx/tree_view.hpp"

namespace optx {

/// Borrows dense gradients as row-sparse ones: each float leaf has these rows and is zero elsewhere. A step
/// reads those rows where they lie, and no others. Absent, integer and bool leaves stay as they are.
///
/// `rows` is a vector of 32- or 64-bit indices in any order, of which a repeated one counts once, or of one
/// bool for each row. `rows` is read now, and need not outlive the result.
TreeView only_rows(const TreeView& grads, const TreeView& rows);
TreeView only_rows(const TreeView& grads, std::initializer_list<std::int64_t> rows);
TreeView only_rows(const TreeView& grads, const std::vector<bool>& rows);

/// Borrows N structs with OPTX_FIELDS, in a std::vector, std::array or std::span, as a dict with one strided
/// leaf for each field: [N] for a number and [N, k] for an array of k. A struct within is a dict in turn.
///
/// The result is a TreeRef if the structs can be written, and otherwise a TreeView. The view follows a vector
/// that is resized or assigned to, and keeps a temporary one alive.
template <class Structs, class Struct = std::remove_pointer_t<decltype(std::data(std::declval<Structs&>()))>>
  requires detail::Record<std::remove_const_t<Struct>>
auto columns(Structs&& structs) {
  using Plain = std::remove_cvref_t<Structs>;
  constexpr bool kIsSpan = detail::kIsSpan<Plain>;
  constexpr bool kFollows = std::is_lvalue_reference_v<Structs> && !kIsSpan;
  const auto owner = [&] {
    if constexpr (kFollows) {
      return &structs;
    } else {
      return std::make_shared<Plain>(std::forward<Structs>(structs));
    }
  }();
  TreeView tree = detail::column_of<std::remove_const_t<Struct>>(
      [owner] {
        return detail::ColumnStart{std::data(*owner), std::size(*owner)};
      },
      {{0, sizeof(Struct)}});
  if constexpr ((kFollows || kIsSpan) && detail::is_writable<Struct>()) {
    return detail::writable_columns(tree);
  } else {
    return tree;
  }
}

}  // namespace optx
