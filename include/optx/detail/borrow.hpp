// How a TreeView reaches each kind of object. Everything goes through a getter, so that nothing is left
// pointing into a container that has since moved its memory.
#pragma once

#include "optx/tree_view.hpp"

namespace optx::detail {

TreeView follow_tree(std::function<const Tree&()> get);
void require_same_length(std::size_t borrowed, std::size_t now);

template <class T>
constexpr bool is_writable() {
  if constexpr (std::is_const_v<T> || std::is_same_v<T, RowSparse>) {
    return false;
  } else if constexpr (std::is_base_of_v<TensorView, T>) {
    return std::is_same_v<T, TensorRef>;
  } else if constexpr (XMemory<T> || ElementRange<T>) {
    return !std::is_const_v<std::remove_pointer_t<decltype(std::data(std::declval<T&>()))>>;
  } else if constexpr (HasFields<T>) {
    return []<class... Field>(std::tuple<Field...>*) {
      return (is_writable<std::remove_reference_t<Field>>() && ...);
    }(static_cast<decltype(tied_fields(std::declval<T&>()))*>(nullptr));
  } else if constexpr (requires { typename T::value_type; }) {
    return is_writable<typename T::value_type>();
  } else {
    return true;
  }
}

template <class T>
TensorView leaf_of(const T& object) {
  if constexpr (Element<T>) {
    return {&object, dtype_of<T>(), {}};
  } else if constexpr (XMemory<T>) {
    return view_of(object);
  } else if constexpr (ElementRange<T>) {
    return {std::data(object),
            dtype_of<std::remove_cvref_t<decltype(*std::data(object))>>(),
            {std::size(object)}};
  } else {
    return static_cast<const TensorView&>(object);
  }
}

template <class Get>
TreeView borrow(Get get) {
  using T = std::remove_cvref_t<decltype(get())>;
  static_assert(kIsBorrowable<T>, "a borrowed field must be a number, an array, a Tree or a struct of those");
  if constexpr (std::is_same_v<T, Tree>) {
    return follow_tree(get);
  } else if constexpr (std::is_same_v<T, RowSparse>) {
    return TreeView::from_function([get] {
      return RowSparseView{get().indices, get().values, get().num_rows};
    });
  } else if constexpr (HasFields<T>) {
    std::vector<TreeView::Entry> entries;
    const auto address = [](const auto& object) {
      return reinterpret_cast<const char*>(std::addressof(object));
    };
    for_each_field(get(), [&]<class Field>(std::string_view name, const Field& field) {
      entries.push_back(
          {std::string(name), borrow([=, offset = address(field) - address(get())]() -> const Field& {
             return *reinterpret_cast<const Field*>(address(get()) + offset);
           })});
    });
    return TreeView::dict(std::move(entries));
  } else if constexpr (Element<T> || XMemory<T> || ElementRange<T> ||
                       std::is_convertible_v<const T&, const TensorView&>) {
    return TreeView::from_function([get] { return leaf_of(get()); });
  } else {
    std::vector<TreeView> children;
    for (std::size_t i = 0, length = get().size(); i < length; ++i) {
      children.push_back(borrow([=]() -> const typename T::value_type& {
        require_same_length(length, get().size());
        return get()[i];
      }));
    }
    return TreeView::list(std::move(children));
  }
}

}  // namespace optx::detail
