#include "optx/extra_args.hpp"

#include "support/fail.hpp"

namespace optx {

ExtraArgs::ExtraArgs(std::initializer_list<Entry> entries) {
  for (const Entry& entry : entries) {
    if (contains(entry.name_)) detail::fail("ExtraArgs", "the name '{}' is repeated", entry.name_);
    set(entry);
  }
}

void ExtraArgs::set(Entry entry) {
  const auto* function = std::get_if<ValueAndGrad>(&entry.value_);
  if (function != nullptr && !*function) detail::fail("ExtraArgs", "'{}' is an empty function", entry.name_);
  if (const Entry* old = find(entry.name_)) {
    *const_cast<Entry*>(old) = std::move(entry);
  } else {
    entries_.push_back(std::move(entry));
  }
}

const ExtraArgs::Entry* ExtraArgs::find(std::string_view name) const {
  for (const Entry& entry : entries_) {
    if (entry.name_ == name) return &entry;
  }
  return nullptr;
}

template <class T>
const T& ExtraArgs::get(std::string_view name) const {
  constexpr std::string_view kTypes[] = {"a number", "a string", "a tree", "a callback"};
  const Entry* entry = find(name);
  if (entry == nullptr) detail::fail("ExtraArgs", "there is no argument '{}'", name);
  if (const T* value = std::get_if<T>(&entry->value_)) return *value;
  const decltype(entry->value_) wanted(std::in_place_type<T>);
  detail::fail("ExtraArgs", "expected '{}' to be {}, got {}", name, kTypes[wanted.index()],
               kTypes[entry->value_.index()]);
}

double ExtraArgs::number(std::string_view name) const { return get<double>(name); }
const std::string& ExtraArgs::string(std::string_view name) const { return get<std::string>(name); }
const TreeView& ExtraArgs::tree(std::string_view name) const { return get<TreeView>(name); }
const ValueAndGrad& ExtraArgs::callback(std::string_view name) const { return get<ValueAndGrad>(name); }

}  // namespace optx
