#include <locale>

#include "optx/config.hpp"
#include "support/catch.hpp"
#include "support/folder.hpp"

using namespace optx;

namespace {

std::string resolve(const std::string& text) { return parse_config(text).resolved().to_yaml(); }

const std::string clean = "cosine_decay:\n  init_value: 0.001\n  decay_steps: 10000\n  alpha: 0.0\n";

}  // namespace

TEST_CASE("the way a file is typed or saved changes nothing") {
  const test::Folder folder;
  const std::vector<std::pair<std::string, std::string>> files{
      {"a.yaml",
       "\xEF\xBB\xBF# note\r\ncosine_decay:\r\n\r\n  init_value: 1e-3 # rate\r\n  decay_steps: 10_000\r\n"},
      {"mac.yaml", "cosine_decay:\r  init_value: 0.001\r  decay_steps: 10000\r"},
      {"a.YML", "---\ncosine_decay: {init_value: +.001, decay_steps: 1E+4}\n...\n"},
      {"a.yml",
       "cosine_decay: {<<: [{init_value: 1.0e-3, alpha: 1}, {init_value: 2}], decay_steps: 1.0e4, alpha: 0}"},
      {"a.JSON",
       "\xEF\xBB\xBF{\r\n\t\"cosine_decay\": {\"init_value\": 1e-3, // rate\r\n\"decay_steps\": 1e4}}"}};
  for (const auto& [name, text] : files) {
    CAPTURE(text);
    CHECK(load_config(folder.write(name, text)).resolved().to_yaml() == clean);
  }
  const Config aliased = parse_config(
      "join_schedules: {boundaries: [5], schedules: [{cosine_decay: &a {init_value: 1, decay_steps: 2}},"
      " {cosine_decay: {<<: *a, init_value: 4}}]}");
  CHECK(build_learning_rate(aliased)(6) == Approx(2));
}

TEST_CASE("no spelling of a number is taken for text") {
  const std::pair<std::string, double> cases[] = {
      {"1e-3", 0.001}, {"1.0e3", 1000}, {"1E+3", 1000}, {"10_000", 10000}};
  for (const auto& [text, value] : cases)
    CHECK(build_learning_rate(parse_config("sgd: {learning_rate: " + text + "}"))(0) == value);
}

TEST_CASE("bad input is named with its file, line and key path") {
  const test::Folder folder;
  const std::string start = "cosine_decay:\n  init_value: 1\n";
  CHECK_REFUSED(resolve(start + "  decay_step: 5"), "<string>:3: cosine_decay.decay_step",
                "mean 'decay_steps'");
  CHECK_REFUSED(resolve(start + "  init_value: 2"), ":3: cosine_decay.init_value", "repeated", "line 2");
  CHECK_REFUSED(resolve("sgd: {learning_rate: 1, learning_rate: 2}"), ":1: sgd.learning_rate", "repeated");
  CHECK_REFUSED(resolve(start + "  decay_steps: 2.5"), ":3: cosine_decay.decay_steps", "whole", "2.5");
  CHECK_REFUSED(resolve(start + "  decay_steps: 1e19"), "whole number from");
  CHECK_REFUSED(resolve(start + "  decay_steps: -9223372036854775809"), "whole number from");
  CHECK_REFUSED(resolve(start + "  decay_steps: [1]"), "got a list");
  CHECK_REFUSED(resolve(start + "  decay_steps: 0"), ":3: cosine_decay.decay_steps", "got 0");
  CHECK_REFUSED(resolve(start + "  decay_steps: 1\n  alpha: nan"), ":4:", "expected a number");
  CHECK_REFUSED(resolve(start + "decay_steps: 1"), ":3:", "indentation");
  CHECK_REFUSED(resolve("cosine_decay:"), "cosine_decay.init_value", "cosine_decay.decay_steps");
  CHECK_REFUSED(resolve("cosin_decay: {}"), "did you mean 'cosine_decay'");
  CHECK_REFUSED(resolve(""), "got nothing");
  CHECK_REFUSED(resolve("optimzer: {type: sgd}"), "did you mean 'optimizer'");
  CHECK_REFUSED(resolve("optimizer:\n\ttype: sgd\n"), ":2:", "tabs");
  CHECK_REFUSED(resolve("optimizer:\n  sgd:\n    name: 'a\n    momentum: 0.9\n"), "not valid YAML");
  CHECK_REFUSED(resolve("optimizer: {type: sgd}\nlearning_rate:\n  cosine:"), ":3: missing");
  CHECK_REFUSED(resolve("sgd:\n  momentum:\xC2\xA0 0.9\n  nesterov: true"), ":3:", "no-break space");
  CHECK_REFUSED(resolve("```yaml\n" + clean + "```"), ":1:", "Markdown");
  CHECK_REFUSED(resolve("a: 1\nb: [1"), "not valid YAML");
  CHECK_REFUSED(resolve(clean + "---\n" + clean), "one YAML document");
  CHECK_REFUSED(load_config(folder.write("a.json", "{\"a\": 1,\n\"a\": 2\n}")), "a.json:2: a: repeated");
  CHECK_REFUSED(load_config(folder.write("b.json", "{\n\n\"a\" 1}")), "b.json:3", "not valid JSON");
  CHECK_REFUSED(load_config(folder.path() / "none.yaml"), "none.yaml", "cannot be read");
  CHECK_REFUSED(load_config(folder.path()), "cannot be read");
}

TEST_CASE("input past a limit is refused") {
  const test::Folder folder;
  const auto nested = [](std::size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  CHECK_NOTHROW(parse_config(nested(64)));
  CHECK_NOTHROW(parse_config("a: '" + nested(10'000) + "'"));
  CHECK_REFUSED(parse_config(nested(1'000'000)), "64 levels");
  CHECK_REFUSED(parse_config(nested(65)), "64 levels");
  CHECK_REFUSED(load_config(folder.write("deep.json", nested(100'000))), "64 levels");
  CHECK_REFUSED(parse_config("a: &a " + nested(63) + "\nb: [*a]"), "64 levels");
  CHECK_REFUSED(load_config(folder.write("big.yaml", std::string((16 << 20) + 1, ' '))), "16 MB");
  CHECK_REFUSED(parse_config("a: &a [*a]"), "own anchor");
  std::string doubling = "- &0 x\n";
  for (int i = 1; i < 40; ++i) {
    doubling +=
        "- &" + std::to_string(i) + " [*" + std::to_string(i - 1) + ", *" + std::to_string(i - 1) + "]\n";
  }
  CHECK_REFUSED(parse_config(doubling), "aliases", "16 MB");
}

TEST_CASE("a config is laid over a base and overridden") {
  const Config base = parse_config("piecewise_constant: {boundaries: [1, 2], values: [1, 2, 3]}");
  const Config top = parse_config("piecewise_constant: {boundaries: [5, 6]}").over(base);
  CHECK(build_learning_rate(top)(6) == 2);
  CHECK(build_learning_rate(top.with("piecewise_constant.values.1=7"))(6) == 7);
  CHECK(build_learning_rate(top.with("piecewise_constant.values[1] = 8"))(6) == 8);
  CHECK(build_learning_rate(top.with("piecewise_constant.values=[4, 5, 6]"))(6) == 5);
  CHECK(parse_config(clean).over(base).to_yaml() == clean);
  CHECK_REFUSED(top.with("piecewise_constant.values.3=7"), "index below 3");
  CHECK_REFUSED(top.with("values"), "key.path=value");
  CHECK_REFUSED(top.with("a..b=1"), "empty");
  CHECK_REFUSED(top.with("piecewise_constant.value=1").resolved(), "override", "did you mean 'values'");
}

TEST_CASE("text stays text when it is written") {
  const Config config =
      parse_config(R"({"a: b": ["null", "1e3", "yes", "x\n\"y\" #", "", {}, [[1], 2]], "<<": 1})");
  CHECK(parse_config(config.to_yaml()).to_json() == config.to_json());
  CHECK(parse_config(config.to_json()).to_yaml() == config.to_yaml());
}

TEST_CASE("any Unicode text comes back from both written forms") {
  const test::Folder folder;
  for (const std::string& text :
       std::vector<std::string>{"Null", "~", "-", "a: b", " a ", "*a", "0x10", "inf", "1_0", R"(\\.b\"$)",
                                R"(\u0000\u001b\u007f\t)", R"(\u0085\u00a0\u2028\ufeff)", "größe 重み 😀",
                                std::string(2000, 'k')}) {
    CAPTURE(text);
    const Config config =
        load_config(folder.write("a.json", ("{\"" + text).append("\": [\"").append(text) + "\"]}"));
    CHECK(parse_config(config.to_yaml()).to_json() == config.to_json());
    CHECK(load_config(folder.write("b.json", config.to_json())).to_yaml() == config.to_yaml());
  }
  CHECK(parse_config("{z: größe, a: [1, 1e-3, .inf, ~, 18446744073709551615]}").to_json() ==
        "{\n  \"z\": \"größe\",\n  \"a\": [\n    1,\n    0.001,\n    \".inf\",\n    null,\n    "
        "18446744073709551615\n  ]\n}\n");
  CHECK(parse_config("{z: {}, a: [[], ~], b: [{c: x}]}").to_yaml() == "z: {}\na: [[], null]\nb:\n  - c: x\n");
}

TEST_CASE("text that is not UTF-8 is not written as other text") {
  const Config latin1 = parse_config("a: 1\nb: caf\xe9");
  CHECK_REFUSED(latin1.to_yaml(), ":2:", "UTF-8", R"('caf\xe9')");
  CHECK_REFUSED(latin1.to_json(), ":2:", "UTF-8");
}

TEST_CASE("the locale changes no number") {
  struct Comma : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };
  const std::locale before = std::locale::global(std::locale(std::locale::classic(), new Comma));
  const std::string written = resolve(clean);
  const std::string json =
      parse_config("cosine_decay: {init_value: 0.5, decay_steps: 2112}").resolved().to_json();
  std::locale::global(before);
  CHECK(written == clean);
  test::check_mentions(json, {"2112", "0.5"});
}
