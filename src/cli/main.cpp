#include <CLI/CLI.hpp>
#include <iostream>

#include "cli/commands.hpp"
#include "support/messages.hpp"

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
  CLI::Option* json = command.add_flag("--json", arguments.json, "Print JSON instead of YAML");
  command.add_option("--explain", arguments.explain, "Print instead what a step costs on these parameters")
      ->type_name("PARAMS")
      ->excludes(json);
}

void add_schedule(CLI::App& app) {
  auto [command, arguments] = add_command(app, "schedule", "Draw a config's learning rate", schedule);
  add_config_options(command, arguments.config);
  command.add_option("--steps", arguments.steps, "Cover steps 0 to N - 1")->type_name("N")->required();
  command.add_option("--svg", arguments.svg, "Write a picture; - is standard output")->type_name("FILE");
  command.add_option("--csv", arguments.csv, "Write each step's rate; - is standard output")
      ->type_name("FILE");
}

void add_inspect(CLI::App& app) {
  auto [command, arguments] =
      add_command(app, "inspect", "List a file's tensors and metadata, and verify its checksums", inspect);
  command.add_option("FILE", arguments.file, "A checkpoint, a safetensors file or an index of shards")
      ->required();
}

void add_vocabulary(CLI::App& command, const std::string& flag, const std::string& description,
                    VocabularyArguments& vocabulary, const CLI::Validator& formats) {
  CLI::Option* file = command.add_option(flag, vocabulary.file, description)->type_name("FILE");
  command.add_option(flag + "-format", vocabulary.format, "Its format")->check(formats)->needs(file);
  command.add_option(flag + "-spelling", vocabulary.spelling, "How it writes tokens; by default as it shows")
      ->check(CLI::IsMember({"plain", "bytes", "byte_level", "sentencepiece", "wordpiece"}))
      ->needs(file);
}

void add_remap(CLI::App& app) {
  auto [command, arguments] =
      add_command(app, "remap", "Copy a file, moving a tensor's values with their tokens", remap);
  command.add_option("OLD", arguments.old_file, "A checkpoint, a safetensors file or an index of shards")
      ->required();
  command.add_option("NEW", arguments.new_file, "The file to write")->required();
  command.add_option("--tensor", arguments.tensors, "The tensor to remap; may be repeated")
      ->type_name("NAME")
      ->allow_extra_args(false)
      ->required();
  const CLI::IsMember formats({"lines", "sentencepiece", "json", "tiktoken", "bert"});
  add_vocabulary(command, "--old-row-vocab", "The tokens of the old rows", arguments.old_row_vocab, formats);
  add_vocabulary(command, "--new-row-vocab", "The tokens of the new rows", arguments.new_row_vocab, formats);
  add_vocabulary(command, "--old-col-vocab", "The tokens of the old columns", arguments.old_col_vocab,
                 formats);
  add_vocabulary(command, "--new-col-vocab", "The tokens of the new columns", arguments.new_col_vocab,
                 formats);
  command
      .add_option("--vocab-format", arguments.vocab_format, "The format of them all; by default by extension")
      ->check(formats);
  const std::pair<const char*, const char*> numbers[] = {
      {"--new-row-vocab-offset", "The first new row id to produce; by default 0"},
      {"--num-rows-to-load", "How many rows from there; by default the rest"},
      {"--new-col-vocab-size", "How many new column ids to produce; by default all"},
      {"--old-row-vocab-size", "How many old row ids count; other rows are dropped as padding"},
      {"--old-col-vocab-size", "How many old column ids count; other columns are dropped as padding"},
      {"--num-row-oov-buckets", "Filled rows to add at the bottom"},
      {"--num-col-oov-buckets", "Filled columns to add at the right"},
      {"--max-rows-in-memory", "The most old rows to hold at once"}};
  for (const auto& [flag, description] : numbers)
    command.add_option(flag, arguments.numbers[flag], description)->type_name("N");
  command.add_option("--fill", arguments.fill, "The value of new cells; by default 0")
      ->type_name("NUMBER|mean");
}

}  // namespace
}  // namespace optx::cli

int main(int argc, char** argv) {
  CLI::App app("Tools for the optx optimizer library", "optx");
  app.set_version_flag("--version", "optx " OPTX_VERSION);
  app.require_subcommand(0, 1);
  optx::cli::add_check(app);
  optx::cli::add_schedule(app);
  optx::cli::add_inspect(app);
  optx::cli::add_remap(app);
  try {
    app.parse(argc, argv);
    // Checked after parsing, so that a misspelt subcommand is named first.
    if (app.get_subcommands().empty()) throw CLI::RequiredError::Subcommand(1);
    if (!std::cout.flush()) throw std::runtime_error("cannot write to standard output");
  } catch (const CLI::ParseError& error) {
    return app.exit(error);
  } catch (const std::exception& error) {
    std::cerr << "optx: " << optx::detail::printable(error.what()) << '\n';
    return 1;
  }
}
