#include <cerrno>
#include <fstream>
#include <iostream>

#include "cli/commands.hpp"
#include "cli/plot.hpp"
#include "config/input.hpp"
#include "support/fail.hpp"

namespace optx::cli {
namespace {

/// Steps are spelt as in a config.
std::int64_t parse_steps(const std::string& text) {
  const detail::ConfigNode node{.kind = detail::ConfigNode::Kind::plain,
                                .text = text,
                                .place = {std::make_shared<const std::string>("--steps")}};
  return detail::read_integer({node, ""}, std::int64_t{1}, std::numeric_limits<std::int64_t>::max());
}

template <class Write>
void write_to(const std::string& path, Write write) {
  if (path == "-") return write(std::cout);
  std::ofstream file(path, std::ios::binary);
  write(file);
  if (!file.flush()) detail::fail(path, "cannot be written: {}", std::generic_category().message(errno));
}

void refuse_overwriting(const std::string& output, const ConfigArguments& inputs) {
  for (const std::string& input : {inputs.file, inputs.base}) {
    std::error_code absent;
    if (std::filesystem::equivalent(output, input, absent)) detail::fail(output, "is the config itself");
  }
}

}  // namespace

void schedule(const ScheduleArguments& arguments) {
  const std::int64_t steps = parse_steps(arguments.steps);
  const Schedule rate = build_learning_rate(arguments.config.load());
  for (const std::string& output : {arguments.svg, arguments.csv})
    refuse_overwriting(output, arguments.config);
  if (arguments.svg.empty() && arguments.csv.empty()) std::cout << plot_text(rate, steps);
  if (!arguments.svg.empty()) {
    write_to(arguments.svg, [svg = plot_svg(rate, steps)](std::ostream& out) { out << svg; });
  }
  if (!arguments.csv.empty()) {
    write_to(arguments.csv, [&](std::ostream& out) {
      out << "step,learning_rate\n";
      for (std::int64_t step = 0; step < steps && out; ++step)
        out << fmt::format("{},{}\n", step, rate(step));
    });
  }
}

}  // namespace optx::cli
