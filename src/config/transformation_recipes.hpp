// The recipes of transformations, and how their arguments are spelt.
#pragma once

#include <array>

#include "config/recipes.hpp"
#include "optx/partition.hpp"
#include "optx/transforms/clipping.hpp"

/// One entry of a list of recipes: the factory, then its positional arguments as in OPTX_RECIPE.
#define OPTX_TRANSFORMATION(...) OPTX_RECIPE(::optx::GradientTransformation, __VA_ARGS__)

namespace optx {
struct NewtonSchulzCoefficients;
}  // namespace optx

namespace optx::detail {

using TransformationRecipes = std::vector<Recipe<GradientTransformation>>;

TransformationRecipes stage_recipes();
TransformationRecipes optimizer_recipes();
TransformationRecipes wrapper_recipes();

/// The three lists, and what users have registered.
Registry<GradientTransformation>& transformation_recipes();

template <>
struct Reader<GradientTransformation> {
  static GradientTransformation read(const ConfigInput& input, ConfigNode& resolved);
  static ConfigNode write(const GradientTransformation&) { return unspelt(); }
};

/// A list of {name: recipe}.
template <>
struct Reader<std::vector<NamedTransformation>> {
  static std::vector<NamedTransformation> read(const ConfigInput& input, ConfigNode& resolved);
};

/// A map from label to recipe.
template <>
struct Reader<std::vector<Group>> {
  static std::vector<Group> read(const ConfigInput& input, ConfigNode& resolved);
};

template <>
struct Reader<Label> {
  static Label read(const ConfigInput& input, ConfigNode& resolved) {
    return Reader<std::string>::read(input, resolved);
  }
};

/// optx's name, such as bf16, or NumPy's, such as bfloat16.
template <>
struct Reader<DType> {
  static DType read(const ConfigInput& input, ConfigNode& resolved);
  static ConfigNode write(DType dtype);
};

/// [a, b, c], a list of those, or the name of a preset.
template <>
struct Reader<NewtonSchulzCoefficients> {
  static NewtonSchulzCoefficients read(const ConfigInput& input, ConfigNode& resolved);
  static ConfigNode write(const NewtonSchulzCoefficients& coefficients);
};

/// [name, number].
template <>
struct Reader<std::pair<std::string, double>> {
  static std::pair<std::string, double> read(const ConfigInput& input, ConfigNode& resolved);
  static ConfigNode write(const std::pair<std::string, double>& pair);
};

template <std::size_t N>
struct Reader<std::array<double, N>> {
  static std::array<double, N> read(const ConfigInput& input, ConfigNode& resolved) {
    if (!input.node.is_list() || input.items().size() != N) {
      input.expected("a list of " + std::to_string(N) + " numbers");
    }
    std::array<double, N> values{};
    std::copy_n(Reader<std::vector<double>>::read(input, resolved).begin(), N, values.begin());
    return values;
  }
  static ConfigNode write(const std::array<double, N>& values) {
    return Reader<std::vector<double>>::write({values.begin(), values.end()});
  }
};

/// The key of a per-leaf value that has no fields of its own, beside `match`.
template <class T>
constexpr std::string_view case_key() {
  if (std::is_same_v<T, Label>) return "label";
  return std::is_same_v<T, Axes> ? "axes" : "value";
}

/// One value for all leaves, or a list of {match: pattern, ...} of which the first that matches wins.
template <class T>
struct Reader<PerLeaf<T>> {
  static PerLeaf<T> read(const ConfigInput& input, ConfigNode& resolved) {
    const std::span<const ConfigNode> items = input.node.children();
    if (!input.node.is_list() || (!items.empty() && !items[0].is_map())) return whole(input, resolved);
    std::vector<typename PerLeaf<T>::Case> cases;
    std::vector<ConfigNode> filled;
    std::vector<Pattern> compiled;  // While these live, `patterns` need not compile them again.
    for (const ConfigNode& item : items) {
      Block block(input.child(item));
      std::string match;
      block.optional("match", match);
      if (const ConfigNode* pattern = item.find("match"))
        compiled.push_back(compile_pattern(block.input().child(*pattern), match));
      cases.push_back({match, value(block)});
      filled.push_back(block.finish());
    }
    resolved = ConfigNode::list(std::move(filled));
    return PerLeaf<T>::patterns(cases);
  }
  /// Null stands for the option's default.
  static ConfigNode write(const PerLeaf<T>&) { return {}; }

 private:
  static T value(Block& block) {
    if constexpr (HasFields<T>) {
      T options{};
      block.fields(options);
      return options;
    } else {
      block.input().allow_only({"match", std::string(case_key<T>())});
      return block.required<T>(case_key<T>());
    }
  }

  static PerLeaf<T> whole(const ConfigInput& input, ConfigNode& resolved) {
    if constexpr (HasFields<T>) {
      Block block(input);
      const T options = value(block);
      resolved = block.finish();
      return options;
    } else {
      return Reader<T>::read(input, resolved);
    }
  }
};

/// {include: [patterns], exclude: [patterns], min_rank: n}, or true or false for all leaves.
template <>
struct Reader<Mask> {
  static Mask read(const ConfigInput& input, ConfigNode& resolved);
  /// Null stands for the option's default.
  static ConfigNode write(const Mask&) { return {}; }
};

}  // namespace optx::detail
