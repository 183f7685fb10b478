#include "config/recipes.hpp"

#include <algorithm>

namespace optx::detail {
namespace {

/// An argument of optax's that optx calls `ours`, or lacks if that is empty.
struct Synonym {
  std::string_view function, theirs, ours;
};

constexpr Synonym kSynonyms[] = {
    {"add_noise", "key", "key"},
    {"add_noise", "seed", "key"},
    {"lookahead", "fast_optimizer", "inner"},
    {"masked", "mask_compatible_extra_args", ""},
    {"multi_steps", "opt", "inner"},
    {"multi_steps", "should_skip_update_fn", ""},
    {"multi_transform", "mask_compatible_extra_args", ""},
    {"noisy_sgd", "key", "key"},
    {"noisy_sgd", "seed", "key"},
    {"partition", "mask_compatible_extra_args", ""},
    {"scale_by_backtracking_linesearch", "verbose", ""},
    {"scale_by_zoom_linesearch", "verbose", ""},
    {"schedule_free", "base_optimizer", "inner"},
    {"selective_transform", "optimizer", "inner"},
};

/// `arguments` under optx's names. Null leaves a synonym out, and what optx lacks may only be switched off.
ConfigNode respell(const ConfigInput& arguments) {
  const std::string function = arguments.path.substr(arguments.path.rfind('.') + 1);
  std::vector<ConfigNode> entries;
  for (const ConfigNode& entry : arguments.entries()) {
    const auto* synonym = std::ranges::find_if(
        kSynonyms, [&](const Synonym& s) { return s.function == function && s.theirs == entry.key; });
    if (synonym == std::end(kSynonyms)) {
      entries.push_back(entry);
    } else if (entry.is_null()) {
      continue;
    } else if (synonym->ours.empty()) {
      if (entry.truth() != false)
        arguments.child(entry).expected("false or null, since recipes lack this option");
    } else if (synonym->ours != entry.key && arguments.node.has(synonym->ours)) {
      arguments.child(entry).fail("repeats '" + std::string(synonym->ours) + "' under another name");
    } else {
      entries.push_back(entry.named(synonym->ours));
    }
  }
  return ConfigNode::map(std::move(entries), arguments.node.place);
}

}  // namespace

Signature::Signature(std::string_view positional) {
  while (!positional.empty()) {
    const std::string_view name = positional.substr(0, positional.find(','));
    positional.remove_prefix(std::min(name.size() + 1, positional.size()));
    const std::size_t equals = name.find('=');
    std::string_view before = name.substr(0, equals);
    names_.emplace_back(take_field_name(before));
    if (equals == std::string_view::npos) {
      required_.push_back(names_.back());
    } else {
      defaults_.push_back(parse_yaml(name.substr(equals + 1), {}).named(names_.back()));
    }
  }
}

void Signature::add_options(std::string_view fields) {
  while (!fields.empty()) names_.emplace_back(take_field_name(fields));
}

Names Signature::check(const ConfigInput& arguments) const {
  arguments.allow_only(names_);
  Names missing;
  for (const std::string& name : required_) {
    if (!arguments.node.has(name) && !arguments.takes_callers_rate(name))
      missing.push_back(join_path(arguments.path, name));
  }
  return missing;
}

ConfigNode Signature::complete(const ConfigInput& arguments) const {
  if (const Names missing = check(arguments); !missing.empty()) arguments.missing(missing);
  std::vector<ConfigNode> entries(arguments.entries().begin(), arguments.entries().end());
  for (const ConfigNode& fallback : defaults_) {
    if (!arguments.node.find(fallback.key) && !arguments.takes_callers_rate(fallback.key))
      entries.push_back(fallback);
  }
  return ConfigNode::map(std::move(entries), arguments.node.place);
}

Call::Call(const Signature& signature, const ConfigInput& arguments)
    : signature_(signature),
      arguments_(signature.complete({respell(arguments), arguments.path, arguments.rate})),
      block_({arguments_, arguments.path, arguments.rate}) {}

ConfigNode function_call(const ConfigInput& recipe, std::string_view what, const Names& functions) {
  const ConfigNode& node = recipe.node;
  if (node.is_scalar() && !node.number()) {
    return function_call({ConfigNode::map({{.key = node.text, .place = node.place}}), recipe.path}, what,
                         functions);
  }
  if (!node.is_map() || node.children().empty()) {
    recipe.expected("a " + std::string(what) + " as {function: {argument: value}}");
  }
  const ConfigNode& entry = node.children()[0];
  if (std::find(functions.begin(), functions.end(), entry.key) == functions.end()) {
    recipe.child(entry).unknown(what, entry.key, functions);
  }
  if (node.children().size() > 1) {
    recipe.child(node.children()[1])
        .fail("a recipe names one function, but this stands beside '" + entry.key +
              "'; check its indentation");
  }
  return entry;
}

}  // namespace optx::detail
