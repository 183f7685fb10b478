// How `columns` reaches the fields of an array of structs. Only the first struct is looked at, and that on
// each use, so the array may be empty and may move.
#pragma once

#include <cstddef>
#include <functional>
#include <tuple>
#include <utility>
#include <vector>

#include "optx/tree_view.hpp"

namespace optx::detail {

struct ColumnStart {
  /// Within the first struct, if there is one.
  const void* first;
  std::size_t structs;
};
using FindColumn = std::function<ColumnStart()>;

struct ColumnAxis {
  /// Unused for the first axis, which counts the structs.
  std::size_t extent;
  std::size_t step_bytes;
};

TreeView column_leaf(FindColumn find, DType dtype, const std::vector<ColumnAxis>& axes);
TreeRef writable_columns(const TreeView& columns);

template <class T>
TreeView column_of(const FindColumn& find, std::vector<ColumnAxis> axes);

/// `reach` leads from a T to the part of it.
template <class T, class Reach>
TreeView column_within(const FindColumn& find, const std::vector<ColumnAxis>& axes, Reach reach) {
  return column_of<std::remove_cvref_t<decltype(reach(std::declval<T&>()))>>(
      [=] {
        ColumnStart start = find();
        if (start.structs > 0) start.first = &reach(*static_cast<T*>(const_cast<void*>(start.first)));
        return start;
      },
      axes);
}

template <class T, std::size_t... kFields>
TreeView columns_of_fields(const FindColumn& find, const std::vector<ColumnAxis>& axes,
                           std::index_sequence<kFields...>) {
  return TreeView::dict({TreeView::Entry{std::string(kFieldNames<T, sizeof...(kFields)>[kFields]),
                                         column_within<T>(find, axes, [](T& record) -> auto& {
                                           return std::get<kFields>(tied_fields(record));
                                         })}...});
}

template <class T>
inline constexpr std::size_t kArrayLength = std::extent_v<T>;
template <class T, std::size_t N>
inline constexpr std::size_t kArrayLength<std::array<T, N>> = N;

template <class T>
TreeView column_of(const FindColumn& find, std::vector<ColumnAxis> axes) {
  if constexpr (Element<T>) {
    return column_leaf(find, dtype_of<T>(), axes);
  } else if constexpr (Record<T>) {
    using Fields = decltype(tied_fields(std::declval<T&>()));
    return columns_of_fields<T>(find, axes, std::make_index_sequence<std::tuple_size_v<Fields>>());
  } else {
    static_assert(kArrayLength<T> > 0,
                  "columns: a field must be a number, a std::array or C array, or a struct with OPTX_FIELDS");
    axes.push_back({kArrayLength<T>, sizeof(std::declval<T&>()[0])});
    return column_within<T>(find, axes, [](T& array) -> auto& { return array[0]; });
  }
}

}  // namespace optx::detail
