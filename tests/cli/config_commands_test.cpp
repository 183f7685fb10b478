#include "cli/command.hpp"
#include "optx/tree_file.hpp"
#include "support/catch.hpp"

using namespace optx::test;

TEST_CASE("the command describes itself") {
  const Folder folder;
  check_mentions(run_optx(folder, "--help").out, {"check", "schedule"});
  CHECK(run_optx(folder, "--version").out.starts_with("optx "));
  CHECK_FALSE(run_optx(folder, "").succeeded);
  check_mentions(run_optx(folder, "chek").err, {"chek"});
}

TEST_CASE("check prints the resolved config") {
  const Folder folder;
  folder.write("base.yaml", "cosine_decay: {init_value: 1, decay_steps: 5}");
  folder.write("run.yaml", "cosine_decay: {decay_steps: 1e3}");
  CHECK(run_optx(folder, "check --set cosine_decay.init_value=0.5 run.yaml --base base.yaml").out ==
        "cosine_decay:\n  init_value: 0.5\n  decay_steps: 1000\n  alpha: 0.0\n");
  check_mentions(run_optx(folder, "check base.yaml --json").out, {"\"alpha\": 0.0"});
  const Outcome partial = run_optx(folder, "check run.yaml");
  CHECK_FALSE(partial.succeeded);
  CHECK(partial.out.empty());
  CHECK(partial.err == "optx: run.yaml:1: missing cosine_decay.init_value\n");
}

TEST_CASE("check fills in an optimizer's recipe") {
  const Folder folder;
  folder.write("a.yaml", "chain:\n- zero_nans\n- adam: {learning_rate: 1e-3}\n");
  check_mentions(run_optx(folder, "check a.yaml --set chain.1.adam.b1=0.5").out,
                 {"zero_nans", "b1: 0.5", "b2: 0.999"});
  check_mentions(run_optx(folder, "check a.yaml --set chain.1.adam.b1=2").err, {"chain.1.adam.b1"});
}

TEST_CASE("schedule draws and tabulates the rate") {
  const Folder folder;
  folder.write("a.yaml", "linear_schedule: {init_value: 1, end_value: 0, transition_steps: 2}");
  CHECK(run_optx(folder, "schedule a.yaml --steps 3 --csv -").out == "step,learning_rate\n0,1\n1,0.5\n2,0\n");
  check_mentions(run_optx(folder, "schedule a.yaml --steps 3").out,
                 {"1 |*\n", "0.5 |" + std::string(33, ' ') + "*\n"});
  check_mentions(run_optx(folder, "schedule a.yaml --steps 1e18").out, {"step 999999999999999999"});
  CHECK(run_optx(folder, "schedule a.yaml --steps 3 --svg a.svg").succeeded);
  check_mentions(read_text(folder.path() / "a.svg"), {"72.0,16.0 268.0,96.0 464.0,176.0"});
  check_mentions(run_optx(folder, "schedule a.yaml --steps 2.5").err, {"--steps", "whole number"});
  check_mentions(run_optx(folder, "schedule a.yaml --steps 3 --csv no/a.csv").err,
                 {"no/a.csv", "cannot be written"});
  check_mentions(run_optx(folder, "schedule a.yaml --steps 3 --csv a.yaml").err, {"the config itself"});
}

TEST_CASE("schedule replaces a file whole, and writes through to its standard output") {
  const Folder folder;
  folder.write("a.yaml", "constant_schedule: {value: 1}");
  std::ifstream reader(folder.write("a.csv", "old"));
  CHECK(run_optx(folder, "schedule a.yaml --steps 20000 --csv a.csv").succeeded);
  const std::string table = read_text(folder.path() / "a.csv");
  CHECK((table.starts_with("step,learning_rate\n0,1\n") && table.ends_with("\n19998,1\n19999,1\n")));
#ifndef _WIN32  // There an ifstream forbids a rename, so the file is written in place.
  CHECK(std::string(std::istreambuf_iterator<char>(reader), {}) == "old");
  CHECK((run_optx(folder, "schedule a.yaml --steps 20000 --csv /dev/stdout").out == table));
#endif
}

TEST_CASE("check and inspect print no control character") {
  const Folder folder;
  folder.write("key.yaml", R"(sgd: {"a\e[2J\u009bé": 1})");
  check_mentions(run_optx(folder, "check key.yaml").err, {R"(sgd.a\x1b[2J\x9bé: unknown key)"});
  folder.write("name.yaml", R"(named_chain: [{"a\e\u009b\u202eé": zero_nans}])");
  check_mentions(run_optx(folder, "check name.yaml").out, {R"("a\x1b\x9b\u202eé")"});
  check_mentions(run_optx(folder, "check name.yaml --json").out, {R"("a\u001b\u009b\u202e\u00e9")"});

  const std::string header =
      R"({"__metadata__":{"k\u009b":"v\u001b"},"t\u009b\r":{"dtype":"U8","shape":[0],"data_offsets":[0,0]}})";
  folder.write("a.safetensors", static_cast<char>(header.size()) + std::string(7, '\0') + header);
  check_mentions(run_optx(folder, "inspect a.safetensors").out, {R"(t\x9b\r )", R"(k\x9b: v\x1b)"});
}

TEST_CASE("check explains a step on a file's parameters") {
  const Folder folder;
  optx::save_tree(folder.path() / "model.safetensors",
                  optx::Tree{{"ids", std::vector<std::int64_t>{1}}, {"w", std::vector<float>(100, 1)}});
  folder.write("a.yaml", "chain:\n- clip_by_global_norm: {max_norm: 1}\n- adamw: {learning_rate: 1e-3}\n");
  check_mentions(run_optx(folder, "check a.yaml --explain model.safetensors").out,
                 {"scale_by_adam", "2 passes, 3200 bytes moved"});
  folder.write("b.yaml", "lbfgs");
  check_mentions(run_optx(folder, "check b.yaml --explain model.safetensors").out, {"scale_by_lbfgs"});
  check_mentions(run_optx(folder, "check a.yaml --explain none.safetensors").err, {"none.safetensors"});
  CHECK_FALSE(run_optx(folder, "check a.yaml --json --explain model.safetensors").succeeded);
}
