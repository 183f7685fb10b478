#include "config/transformation_recipes.hpp"

#include <algorithm>

#include "optx/transforms/muon.hpp"

namespace optx::detail {

Registry<GradientTransformation>& transformation_recipes() {
  static Registry<GradientTransformation> registry("transformation", [] {
    TransformationRecipes all;
    for (const auto list : {stage_recipes, optimizer_recipes, wrapper_recipes}) {
      std::ranges::move(list(), std::back_inserter(all));
    }
    return all;
  }());
  return registry;
}

GradientTransformation Reader<GradientTransformation>::read(const ConfigInput& input, ConfigNode& resolved) {
  GradientTransformation transformation = transformation_recipes().read(input, resolved);
  if (!definition_of(transformation)) input.fail("the registered function gave an empty transformation");
  return transformation;
}

using NamedLinks = std::vector<NamedTransformation>;

NamedLinks Reader<NamedLinks>::read(const ConfigInput& input, ConfigNode& resolved) {
  NamedLinks links;
  std::vector<ConfigNode> items;
  for (const ConfigNode& item : input.items()) {
    const ConfigInput link = input.child(item);
    if (!item.is_map() || item.children().size() != 1) link.expected("one {name: recipe}");
    const ConfigNode& entry = item.children()[0];
    ConfigNode filled;
    links.push_back({entry.key, Reader<GradientTransformation>::read(link.child(entry), filled)});
    items.push_back(ConfigNode::map({filled.named(entry.key)}));
  }
  resolved = ConfigNode::list(std::move(items));
  return links;
}

std::vector<optx::Group> Reader<std::vector<optx::Group>>::read(const ConfigInput& input,
                                                                ConfigNode& resolved) {
  std::vector<optx::Group> groups;
  std::vector<ConfigNode> entries;
  for (const ConfigNode& entry : input.entries()) {
    ConfigNode filled;
    groups.push_back({entry.key, Reader<GradientTransformation>::read(input.child(entry), filled)});
    entries.push_back(filled.named(entry.key));
  }
  resolved = ConfigNode::map(std::move(entries));
  return groups;
}

DType Reader<DType>::read(const ConfigInput& input, ConfigNode& resolved) {
  constexpr std::pair<DType, const char*> kLongNames[] = {
      {DType::f32, "float32"}, {DType::f64, "float64"}, {DType::f16, "float16"}, {DType::bf16, "bfloat16"}};
  const std::string name = Reader<std::string>::read(input, resolved);
  Names valid;
  for (const auto& [dtype, long_name] : kLongNames) {
    resolved = write(dtype);
    if (name == resolved.text || name == long_name) return dtype;
    valid.insert(valid.end(), {resolved.text, long_name});
  }
  input.unknown("dtype", name, valid);
}

ConfigNode Reader<DType>::write(DType dtype) {
  return {ConfigNode::Kind::plain, std::string(to_string(dtype))};
}

using Triple = std::array<double, 3>;

NewtonSchulzCoefficients Reader<NewtonSchulzCoefficients>::read(const ConfigInput& input,
                                                                ConfigNode& resolved) {
  if (input.node.is_scalar()) return Reader<std::string>::read(input, resolved);
  if (input.items().empty() || input.items()[0].is_list()) {
    return Reader<std::vector<Triple>>::read(input, resolved);
  }
  const auto [a, b, c] = Reader<Triple>::read(input, resolved);
  return {a, b, c};
}

ConfigNode Reader<NewtonSchulzCoefficients>::write(const NewtonSchulzCoefficients& coefficients) {
  if (!coefficients.preset.empty()) return Reader<std::string>::write(coefficients.preset);
  if (coefficients.repeated) return Reader<Triple>::write(coefficients.rows[0]);
  return Reader<std::vector<Triple>>::write(coefficients.rows);
}

using NamedNumber = std::pair<std::string, double>;

NamedNumber Reader<NamedNumber>::read(const ConfigInput& input, ConfigNode& resolved) {
  if (!input.node.is_list() || input.items().size() != 2) input.expected("a list of a name and a number");
  std::vector<ConfigNode> items(2);
  NamedNumber pair{Reader<std::string>::read(input.child(input.items()[0]), items[0]),
                   Reader<double>::read(input.child(input.items()[1]), items[1])};
  resolved = ConfigNode::list(std::move(items));
  return pair;
}

ConfigNode Reader<NamedNumber>::write(const NamedNumber& pair) {
  return ConfigNode::list({Reader<std::string>::write(pair.first), Reader<double>::write(pair.second)});
}

Mask Reader<Mask>::read(const ConfigInput& input, ConfigNode& resolved) {
  if (input.node.truth()) return Reader<bool>::read(input, resolved);
  if (!input.node.is_map()) input.expected("a mask as {include: [...], exclude: [...], min_rank: n}");
  Block block(input);
  SelectOptions options;
  block.fields(options);
  resolved = block.finish();
  std::vector<Pattern> compiled;  // While these live, `select` need not compile them again.
  for (const ConfigNode& entry : input.entries()) {
    const ConfigInput patterns = input.child(entry);
    for (const ConfigNode& pattern : entry.children())
      compiled.push_back(compile_pattern(patterns.child(pattern), pattern.text));
  }
  try {
    return select(options);
  } catch (const ArgumentError& error) {
    input.blame(error);
  }
}

}  // namespace optx::detail
