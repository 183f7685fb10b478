#include <iostream>

#include "cli/commands.hpp"
#include "cli/plot.hpp"
#include "config/input.hpp"
#include "io/replace.hpp"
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

using Append = detail::FunctionRef<void(std::string_view)>;

void write_to(const std::string& path, detail::FunctionRef<void(Append)> write) {
  if (path == "-") {
    return write([](std::string_view text) {
      if (!(std::cout << text)) throw Error("cannot write to standard output");
    });
  }
  std::cout.flush();  // The path may be /dev/stdout.
  detail::write_text_file(
      path, [&](detail::OutputFile& file) { write([&](std::string_view text) { file.append(text); }); });
}

void write_table(const Schedule& rate, std::int64_t steps, Append append) {
  constexpr std::size_t kBytesAtOnce = std::size_t{1} << 16;
  std::string rows = "step,learning_rate\n";
  for (std::int64_t step = 0; step < steps; ++step) {
    rows += fmt::format("{},{}\n", step, rate(step));
    if (rows.size() >= kBytesAtOnce) append(std::exchange(rows, {}));
  }
  append(rows);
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
  if (!arguments.svg.empty())
    write_to(arguments.svg, [svg = plot_svg(rate, steps)](Append append) { append(svg); });
  if (!arguments.csv.empty())
    write_to(arguments.csv, [&](Append append) { write_table(rate, steps, append); });
}

}  // namespace optx::cli
