#include <iostream>
#include <sstream>

#include "cli/commands.hpp"
#include "config/node.hpp"
#include "optx/explain.hpp"
#include "optx/tree_file.hpp"
#include "support/messages.hpp"

namespace optx::cli {

namespace {

// The parameters stand in for the gradients too, as they do for the loss x . x / 2. That loss is passed along
// for the optimizers that need one.
void explain_step(const Config& config, const std::string& file) {
  const GradientTransformation tx = build_optimizer(config);
  const Tree params = load_tree(file);
  const ValueAndGrad loss = [](const TreeView& x, const TreeRef& grad) {
    grad.copy_from(x);
    return dot(x, x) / 2;
  };
  const ExtraArgs extra_args{{"value", dot(params, params) / 2}, {"grad", params}, {"value_fn", loss}};
  std::cout << explain(tx, params, params, tx.init(params), extra_args);
}

}  // namespace

void check(const CheckArguments& arguments) {
  if (arguments.explain) return explain_step(arguments.config.load(), *arguments.explain);
  const Config resolved = arguments.config.load().resolved();
  const std::string text = arguments.json ? resolved.to_json() : resolved.to_yaml();
  std::string shown;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) shown += detail::printable(line) + '\n';
  // The escapes of `printable` are valid within YAML's quotes, but JSON needs its own.
  if (arguments.json && shown != text) shown = detail::write_json(document_of(resolved).root, /*ascii=*/true);
  std::cout << shown;
}

}  // namespace optx::cli
