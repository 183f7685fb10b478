#include <iostream>
#include <sstream>

#include "cli/commands.hpp"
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
  // That text has its control characters escaped, but keeps any bytes that are not UTF-8.
  std::istringstream lines(arguments.json ? resolved.to_json() : resolved.to_yaml());
  for (std::string line; std::getline(lines, line);) std::cout << detail::printable(line) << '\n';
}

}  // namespace optx::cli
