// Decides which format a config has, and builds from it.
#include "config/garden.hpp"
#include "config/transformation_recipes.hpp"

namespace optx {
namespace {

using namespace detail;

/// Adds the arguments named learning_rate in a recipe to `rates`.
void find_rates(const ConfigInput& recipe, std::vector<ConfigInput>& rates) {
  for (const ConfigNode& child : recipe.node.children()) {
    if (child.key == "learning_rate") {
      if (!child.is_null()) rates.push_back(recipe.child(child));
    } else if (!child.children().empty()) {
      find_rates(recipe.child(child), rates);
    }
  }
}

/// Whether a whole config is a schedule or a transformation. Refuses one that is neither.
bool is_schedule_recipe(const ConfigInput& root) {
  if (root.node.number()) return true;
  Names functions = schedule_recipes().names();
  for (std::string& name : transformation_recipes().names()) functions.push_back(std::move(name));
  return schedule_recipes().find(function_call(root, "function", functions).key) != nullptr;
}

}  // namespace

bool detail::is_recipe_name(std::string_view name) {
  return schedule_recipes().find(name) || transformation_recipes().find(name);
}

Config Config::resolved() const {
  if (is_garden(*document_)) return Config({read_garden(*document_, {}).resolved});
  ConfigNode filled;
  const ConfigInput root{document_->root, ""};
  if (is_schedule_recipe(root)) {
    Reader<Schedule>::read(root, filled);
  } else {
    Reader<GradientTransformation>::read(root, filled);
  }
  return Config({filled});
}

GradientTransformation build_optimizer(const Config& config) {
  ConfigNode filled;
  return Reader<GradientTransformation>::read({config.document().root, ""}, filled);
}

Schedule build_learning_rate(const Config& config) {
  const Document& document = config.document();
  if (is_garden(document)) return read_garden(document, {.optimizer = false}).rate;
  const ConfigInput root{document.root, ""};
  std::vector<ConfigInput> rates;
  if (!is_schedule_recipe(root)) find_rates(root, rates);
  if (rates.size() > 1) rates[1].fail("expected one learning rate, but " + rates[0].path + " is another");
  ConfigNode filled;
  return Reader<Schedule>::read(rates.empty() ? root : rates[0], filled);
}

}  // namespace optx
