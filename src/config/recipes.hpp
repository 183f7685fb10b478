// Turns {function: {argument: value}} into a call.
#pragma once

#include <functional>
#include <mutex>
#include <tuple>

#include "config/input.hpp"
#include "optx/config.hpp"

/// A Recipe<Result> for a factory, from the names of its positional arguments. One that may be left out is
/// written `name = default`. A parameter whose type has OPTX_FIELDS takes no name: its fields are options.
#define OPTX_RECIPE(Result, factory, ...) \
  ::optx::detail::make_recipe<Result>(#factory, &factory, #__VA_ARGS__)

namespace optx::detail {

/// The arguments of a factory.
class Signature {
 public:
  /// Takes the positional arguments, as in "a, b = 1".
  explicit Signature(std::string_view positional = {});
  /// Adds the names in the list that OPTX_FIELDS keeps.
  void add_options(std::string_view fields);

  const std::string& name(std::size_t position) const { return names_.at(position); }
  /// Refuses unknown keys, and returns the paths of the required ones that `arguments` lacks.
  Names check(const ConfigInput& arguments) const;
  /// Checks `arguments` and adds the defaults of positional ones.
  ConfigNode complete(const ConfigInput& arguments) const;

 private:
  Names names_, required_;
  std::vector<ConfigNode> defaults_;
};

template <class Result>
struct Recipe {
  std::string name;
  /// Takes what stands under the function's name.
  std::function<Result(const ConfigInput& arguments, ConfigNode& resolved)> build;
  Signature signature = Signature();
  bool is_built_in = false;
};

/// One call of a factory, whose parameters are read in order.
class Call {
 public:
  Call(const Signature& signature, const ConfigInput& arguments);

  template <class T>
  T next() {
    if constexpr (HasFields<T>) {
      T options{};
      block_.fields(options);
      return options;
    } else {
      return block_.required<T>(signature_.name(position_++));
    }
  }

  ConfigNode finish() { return block_.finish(); }

 private:
  const Signature& signature_;
  ConfigNode arguments_;
  Block block_;
  std::size_t position_ = 0;
};

template <class T>
constexpr std::string_view option_names() {
  if constexpr (HasFields<T>) return T::optx_field_names();
  return {};
}

/// A factory without its type, so that a long list of recipes compiles little code for each.
using ErasedFactory = void (*)();

template <class Result, class Made, class... Parameter>
Result call_factory(ErasedFactory factory, Call& call, ConfigNode& resolved) {
  // Braces read the arguments from left to right.
  std::tuple<std::remove_cvref_t<Parameter>...> values{call.next<std::remove_cvref_t<Parameter>>()...};
  resolved = call.finish();
  return std::apply(reinterpret_cast<Made (*)(Parameter...)>(factory), std::move(values));
}

template <class Result>
[[gnu::noinline]] Recipe<Result> erased_recipe(const char* name, ErasedFactory factory,
                                               Result (*invoke)(ErasedFactory, Call&, ConfigNode&),
                                               const char* positional,
                                               std::initializer_list<std::string_view> options) {
  Signature signature(positional);
  for (const std::string_view fields : options) signature.add_options(fields);
  const auto build = [=](const ConfigInput& arguments, ConfigNode& resolved) {
    Call call(signature, arguments);
    return invoke(factory, call, resolved);
  };
  return {name, build, signature};
}

template <class Result, class Made, class... Parameter>
Recipe<Result> make_recipe(const char* name, Made (*factory)(Parameter...), const char* positional) {
  return erased_recipe<Result>(name, reinterpret_cast<ErasedFactory>(factory),
                               call_factory<Result, Made, Parameter...>, positional,
                               {option_names<std::remove_cvref_t<Parameter>>()...});
}

/// The one entry of {function: arguments}, or an error. A bare name is a call without arguments.
ConfigNode function_call(const ConfigInput& recipe, std::string_view what, const Names& functions);

/// The recipes of one kind of result. Safe to use from several threads.
template <class Result>
class Registry {
 public:
  /// `what` names the kind in messages.
  Registry(std::string what, std::vector<Recipe<Result>> recipes) : what_(std::move(what)) {
    for (Recipe<Result>& recipe : recipes) {
      recipe.is_built_in = true;
      add(std::move(recipe));
    }
  }

  void add(Recipe<Result> recipe) {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<const Recipe<Result>>& held = recipes_[recipe.name];
    if (held && !held->is_built_in)
      throw Error("register_" + what_ + ": the name '" + recipe.name + "' is in use");
    held = std::make_shared<const Recipe<Result>>(std::move(recipe));
  }

  /// Adds a user's function.
  void add(std::string_view name, std::function<Result(const RecipeArguments&)> factory) {
    if (name.empty() || !factory) throw Error("register_" + what_ + ": expected a name and a function");
    add({std::string(name),
         [factory = std::move(factory)](const ConfigInput& arguments, ConfigNode& resolved) {
           Block block(arguments);
           Result result = factory(RecipeArguments(block));
           resolved = block.finish();
           return result;
         }});
  }

  std::shared_ptr<const Recipe<Result>> find(std::string_view name) const {
    const std::lock_guard lock(mutex_);
    const auto found = recipes_.find(name);
    return found == recipes_.end() ? nullptr : found->second;
  }

  bool is_user_defined(std::string_view name) const {
    const auto recipe = find(name);
    return recipe && !recipe->is_built_in;
  }

  Names names() const {
    const std::lock_guard lock(mutex_);
    Names result;
    for (const auto& entry : recipes_) result.push_back(entry.first);
    return result;
  }

  /// Calls the known function `name`.
  Result call(std::string_view name, const ConfigInput& arguments, ConfigNode& resolved) const {
    try {
      return find(name)->build(arguments, resolved);
    } catch (const ArgumentError& error) {
      arguments.blame(error);
    }
  }

  /// Reads {function: arguments}.
  Result read(const ConfigInput& recipe, ConfigNode& resolved) const {
    const std::string& name =
        recipe.node.children().empty() ? recipe.node.text : recipe.node.children()[0].key;
    const ConfigNode entry = function_call(recipe, what_, find(name) ? Names{name} : names());
    Result result = call(entry.key, {entry, join_path(recipe.path, entry.key), recipe.rate}, resolved);
    resolved = ConfigNode::map({resolved.named(entry.key)});
    return result;
  }

 private:
  std::string what_;
  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const Recipe<Result>>, std::less<>> recipes_;
};

Registry<Schedule>& schedule_recipes();

/// Whether `name` is a function of any kind of recipe.
bool is_recipe_name(std::string_view name);
/// Whether `root` calls a registered function, whose name may be a key of Model Garden files too.
bool is_user_recipe(const ConfigNode& root);

}  // namespace optx::detail
