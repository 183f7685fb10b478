#include <CLI/CLI.hpp>
#include <iostream>

#include "cli/commands.hpp"

namespace optx::cli {
namespace {

/// Declares a subcommand that calls `run`, and returns it with the arguments that its options should fill.
template <class Arguments>
std::pair<CLI::App&, Arguments&> add_command(CLI::App& app, const char* name, const char* description,
                                             void (*run)(const Arguments&)) {
  const auto arguments = std::make_shared<Arguments>();
  return {*app.add_subcommand(name, description)->callback([=] { run(*arguments); }), *arguments};
}

void add_config_options(CLI::App& command, ConfigArguments& config) {
  command.add_option("FILE", config.file, "A recipe or a Model Garden config, in YAML or JSON")->required();
  command.add_option("--base", config.base, "Lay FILE over this config")->type_name("FILE");
  command.add_option("--set", config.assignments, "Override a value; may be repeated")
      ->type_name("KEY.PATH=VALUE")
      ->allow_extra_args(false);
}

void add_check(CLI::App& app) {
  auto [command, arguments] = add_command(app, "check", "Print a config with every default filled in", check);
  add_config_options(command, arguments.config);
  command.add_flag("--json", arguments.json, "Print JSON instead of YAML");
}

void add_schedule(CLI::App& app) {
  auto [command, arguments] = add_command(app, "schedule", "Draw a config's learning rate", schedule);
  add_config_options(command, arguments.config);
  command.add_option("--steps", arguments.steps, "Cover steps 0 to N - 1")->type_name("N")->required();
  command.add_option("--svg", arguments.svg, "Write a picture; - is standard output")->type_name("FILE");
  command.add_option("--csv", arguments.csv, "Write each step's rate; - is standard output")
      ->type_name("FILE");
}

}  // namespace
}  // namespace optx::cli

int main(int argc, char** argv) {
  CLI::App app("Tools for the optx optimizer library", "optx");
  app.set_version_flag("--version", "optx " OPTX_VERSION);
  app.require_subcommand(0, 1);
  optx::cli::add_check(app);
  optx::cli::add_schedule(app);
  try {
    app.parse(argc, argv);
    // Checked after parsing, so that a misspelt subcommand is named first.
    if (app.get_subcommands().empty()) throw CLI::RequiredError::Subcommand(1);
    if (!std::cout.flush()) throw std::runtime_error("cannot write to standard output");
  } catch (const CLI::ParseError& error) {
    return app.exit(error);
  } catch (const std::exception& error) {
    std::cerr << "optx: " << error.what() << '\n';
    return 1;
  }
}
