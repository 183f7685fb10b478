// Lists the fields of a struct once, for everything that needs their names.
#pragma once

#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

/// Written inside a struct, after the fields that it lists:
///
///     struct Linear {
///       xt::xarray<float> weight, bias;
///       OPTX_FIELDS(weight, bias)
///     };
///
/// A TreeView or TreeRef borrows such a struct as a dict, and a recipe fills it as options.
#define OPTX_FIELDS(...)                                                   \
  static constexpr const char* optx_field_names() { return #__VA_ARGS__; } \
  auto optx_fields() { return ::optx::detail::list_fields(__VA_ARGS__); }

namespace optx {
namespace detail {

template <class... Field>
std::tuple<Field...> list_fields(Field&&... fields) {
  return {std::forward<Field>(fields)...};
}

/// Removes the first name from "a, marker(b), c" and returns it without its marker.
constexpr std::string_view take_field_name(std::string_view& names) {
  std::string_view name = names.substr(0, names.find(','));
  names.remove_prefix(name.size() < names.size() ? name.size() + 1 : name.size());
  name = name.substr(0, name.find_last_not_of(") ") + 1);
  return name.substr(name.find_last_of("( ") + 1);
}

}  // namespace detail

/// A struct that uses OPTX_FIELDS or OPTX_STATE.
template <class T>
concept HasFields = requires {
  std::remove_cvref_t<T>::optx_field_names();
};

/// Calls `visit(std::string_view name, field)` for each listed field of `object`, in the list's order.
template <HasFields T, class Visit>
void for_each_field(T& object, Visit&& visit) {
  [[maybe_unused]] std::string_view names = T::optx_field_names();
  std::apply(
      [&](auto&&... field) {
        if constexpr (std::is_const_v<T>) {
          (visit(detail::take_field_name(names), std::as_const(field)), ...);
        } else {
          (visit(detail::take_field_name(names), field), ...);
        }
      },
      const_cast<std::remove_const_t<T>&>(object).optx_fields());
}

}  // namespace optx
