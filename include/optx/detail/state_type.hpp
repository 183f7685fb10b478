// Run-time descriptions of state structs, generated from their field lists.
#pragma once

#include <charconv>
#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <typeinfo>
#include <variant>
#include <vector>

#include "optx/detail/function_ref.hpp"
#include "optx/fields.hpp"
#include "optx/meaning.hpp"
#include "optx/tree.hpp"

namespace optx {
class State;
}

namespace optx::detail {

struct StateType;

struct ErasedState {
  void* object = nullptr;
  const StateType* type = nullptr;
};

struct Scalar {
  void* data;
  DType dtype;
};
struct Mirrored {
  Tree* tree;
};
struct Unmirrored {
  Tree* tree;
};

using Field = std::variant<Scalar, Tensor*, Mirrored, Unmirrored, ErasedState>;
using FieldVisitor = FunctionRef<void(std::string_view name, const Field&)>;

struct StateType {
  /// OPTX_STATE's name; "chain" for a tuple or vector, whose fields are "0", "1", ...; "named" for a map.
  std::string_view name;
  const std::type_info& id;
  void* (*clone)(const void*);
  void (*destroy)(void*);
  void (*visit)(void*, FieldVisitor);
  /// The text of OPTX_STATE's list, with its markers.
  std::string_view field_list;
  /// Returns null for a state without one.
  StateLedger* (*ledger)(void*);
};

template <class S>
inline constexpr bool kIsState = std::is_same_v<S, State> || requires { S::optx_state_name(); };
template <class... S>
inline constexpr bool kIsState<std::tuple<S...>> = (kIsState<S> && ...);
template <class S>
inline constexpr bool kIsState<std::vector<S>> = kIsState<S>;
template <class S, class Less>
inline constexpr bool kIsState<std::map<std::string, S, Less>> = kIsState<S> || Element<S>;

template <class S>
concept IsState = kIsState<S>;

template <class S>
const StateType& state_type();

/// What a State holds.
ErasedState erase(State& state);

template <class S>
ErasedState erase(S& state) {
  return {&state, &state_type<S>()};
}

template <class T>
Field field_of(T& field) {
  if constexpr (Element<T>) {
    return Scalar{&field, dtype_of<T>()};
  } else if constexpr (std::is_same_v<T, Tensor>) {
    return &field;
  } else if constexpr (std::is_same_v<T, Tree>) {
    return Mirrored{&field};
  } else if constexpr (std::is_same_v<T, Unmirrored>) {
    return field;
  } else {
    static_assert(kIsState<T>,
                  "a state's field must be a number, a Tensor, a Tree or a struct with OPTX_STATE");
    return erase(field);
  }
}

template <class S>
void visit_state(void* object, FieldVisitor visit) {
  S& state = *static_cast<S*>(object);
  [[maybe_unused]] auto visit_link = [&, index = std::size_t{0}](auto& link) mutable {
    char digits[20];
    visit({digits, std::to_chars(digits, std::end(digits), index++).ptr}, field_of(link));
  };
  if constexpr (HasFields<S>) {
    for_each_field(state, [&](std::string_view name, auto& field) { visit(name, field_of(field)); });
  } else if constexpr (requires { typename S::mapped_type; }) {
    for (auto& [name, value] : state) visit(name, field_of(value));
  } else if constexpr (requires { typename S::value_type; }) {
    for (auto& link : state) visit_link(link);
  } else {
    std::apply([&](auto&... link) { (visit_link(link), ...); }, state);
  }
}

template <class S>
constexpr std::string_view state_name() {
  if constexpr (HasFields<S>) {
    return S::optx_state_name();
  } else {
    return requires { typename S::mapped_type; } ? "named" : "chain";
  }
}

template <class S>
constexpr std::string_view field_list() {
  if constexpr (HasFields<S>) return S::optx_field_names();
  return {};
}

template <class S>
concept HasLedger = std::is_same_v<decltype(S::ledger), StateLedger>;

template <class S>
StateLedger* ledger_in([[maybe_unused]] void* state) {
  if constexpr (HasLedger<S>) return &static_cast<S*>(state)->ledger;
  return nullptr;
}

template <class S>
const StateType& state_type() {
  static const StateType type{state_name<S>(),
                              typeid(S),
                              [](const void* state) -> void* { return new S(*static_cast<const S*>(state)); },
                              [](void* state) { delete static_cast<S*>(state); },
                              &visit_state<S>,
                              field_list<S>(),
                              &ledger_in<S>};
  return type;
}

void* cast_state(ErasedState state, const StateType& type);
void* find_state(ErasedState state, const StateType& type);
void find_states(ErasedState state, const StateType& type, FunctionRef<void(void*)> found);
ErasedState link_state(ErasedState state, std::size_t index);
ErasedState named_state(ErasedState state, std::string_view name);

}  // namespace optx::detail
