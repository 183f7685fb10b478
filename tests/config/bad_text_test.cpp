// Text that YAML or a regular expression takes for something else, and text that is too large.
#include "optx/config.hpp"
#include "support/catch.hpp"
#include "support/folder.hpp"
#include "tree/pattern.hpp"

using namespace optx;

namespace {

std::string resolve(const std::string& text) { return parse_config(text).resolved().to_yaml(); }

std::string masked(const std::string& mask) { return "adamw:\n  learning_rate: 1\n  mask:\n    " + mask; }

std::string repeated(const std::string& text, std::size_t times) {
  std::string result;
  while (times-- > 0) result += text;
  return result;
}

std::string utf16(const std::string& ascii) {
  std::string result = "\xFF\xFE";
  for (const char c : ascii) result += {c, '\0'};
  return result;
}

}  // namespace

TEST_CASE("a tag that swallows a value is refused") {
  for (const std::string mask : {"exclude: [!bias]", "exclude: [a, !bias, 'b']", "exclude: [&a !bias]",
                                 "exclude: [!!bias]", "exclude: [!]", "exclude:\n    - !bias # no\n    - 'b'",
                                 "exclude:\n    - !^bias", "include:\n    - !bias\\d", "min_rank: !two"}) {
    CAPTURE(mask);
    CHECK_REFUSED(parse_config(masked(mask)), "adamw.mask.", "YAML tag '!", "quotes");
  }
  for (const std::string& text :
       {"\xEF\xBB\xBF" + masked("exclude: [!bias]"), utf16(masked("exclude: [!bias]"))})
    CHECK_REFUSED(parse_config(text), ":4: adamw.mask.exclude.0", "'!bias'");
  CHECK_REFUSED(parse_config(masked("{}")).with("adamw.mask.exclude=[!bias]"), "override", "'!bias'");
  CHECK_REFUSED(parse_config("!frozen : 1"), "expected a key", "'!frozen'");
  CHECK_REFUSED(parse_config("trainer: !base"), "trainer", "'!base'");
}

TEST_CASE("no text after the first document is passed over") {
  const std::string first = "sgd: {learning_rate: 1}\n";
  for (const std::string& text : {first + "---\n---\nadam: {}", utf16(first + "...\n---\n---\n---\n1")})
    CHECK_REFUSED(parse_config(text), "one YAML document");
  CHECK_REFUSED(parse_config("{sgd: {}}, {adam: {}}"), "not valid YAML");
  CHECK(resolve("---\n" + first + "---\n# The end.\n---\n") == resolve(first));

  const test::Folder folder;
  const std::string json = "{\"sgd\": {\"learning_rate\": 1}}\n";
  for (const char* name : {"a.json", "a.yaml"}) {
    for (const char byte : {'\0', '\4'})
      CHECK_REFUSED(load_config(folder.write(name, (json + byte).append(json))), ":2:", "not valid");
  }
  CHECK(load_config(folder.write("a.json", json + '\0')).resolved().to_yaml() == resolve(first));
}

TEST_CASE("a tag before its value, or in a part that is ignored, does no harm") {
  CHECK(resolve(masked(
            "exclude: !!python/tuple [!!str 1, !text b, !text '', '!c', \"\"]\n    min_rank: !!int 2")) ==
        resolve(masked("{exclude: ['1', b, '', '!c', ''], min_rank: 2}")));
  CHECK(resolve(masked("!!null")) == resolve(masked("null")));
  CHECK(resolve("task: {loss: !default}\ntrainer: {optimizer_config: {optimizer: {type: sgd}}}") ==
        resolve("optimizer: {type: sgd}"));
}

TEST_CASE("a shell's wildcards are refused as no regular expression") {
  for (const std::string text : {"*.bias", "**/norm/*", "*.{bias,scale}", "?[!0]", "dense[0"})
    CHECK_REFUSED(detail::Pattern(text, "select", "exclude"), "select: exclude", "not wildcards",
                  "'" + text + "'");
  CHECK_REFUSED(resolve(masked("exclude: ['*.bias']")), ":4:", R"(*.bias is '.*\.bias$')");
  CHECK_REFUSED(resolve(masked("exclude: [*.bias]")), ":4:", "alias", "regular expression");
}

TEST_CASE("the number of values is limited") {
  const test::Folder folder;
  const auto list = [](std::size_t values) { return "[" + repeated("1,", values - 2) + "1]"; };
  CHECK_NOTHROW(load_config(folder.write("a.json", list(250'000))));
  CHECK_REFUSED(load_config(folder.write("a.json", list(250'001))), "a.json:1", "250,000 values");
  CHECK_REFUSED(parse_config(list(7'000'000)), "250,000 values");
  CHECK_REFUSED(parse_config("a: &a " + list(1000) + "\nb: [" + repeated("*a,", 300) + "]"), ":2:", "aliases",
                "250,000 values");
}

TEST_CASE("brackets in a comment or in quotes neither count nor hide those that do") {
  const std::string brackets(600'000, '[');
  CHECK(resolve("# " + brackets + "\nzero_nans") == resolve("zero_nans"));
  CHECK(parse_config("a: '" + brackets + "'").to_yaml() == "a: \"" + brackets + "\"\n");
  CHECK_REFUSED(parse_config("# " + std::string(5000, '[') + "\n" + std::string(8'000'000, '[')),
                ":2:", "64 levels");
}

TEST_CASE("the number of functions is limited") {
  const auto chains = [](std::size_t outer) {
    return "chain: [&a {chain: [" + repeated("zero_nans,", 99) + "]}," + repeated("*a,", outer - 1) + "]";
  };
  CHECK_NOTHROW(build_optimizer(parse_config(chains(199))));
  CHECK_REFUSED(build_optimizer(parse_config(chains(200))), "20,000 functions");
  CHECK_REFUSED(resolve(chains(200)), "20,000 functions");
}

TEST_CASE("a message quotes little of a long text, and no control character") {
  const test::Folder folder;
  const std::string word(100'000, 'k');
  const std::string text = GENERATE(as<std::string>(), R"({"sgd": {"@": 1}})", R"({"@": 1})",
                                    R"({"sgd": {"@": 1, "@": 2}})", R"({"sgd": {}, "@": 1})",
                                    R"({"sgd": {"learning_rate": "@"}})", R"({"optimizer": {"type": "@"}})",
                                    R"({"named_chain": [{"@": "zero_nans"}, {"@": "zero_nans"}]})",
                                    R"({"named_chain": [{"@": {"scale": {}}}]})");
  std::string filled;
  for (const char c : text) filled += c == '@' ? R"(\u001b\u009b\n)" + word : std::string(1, c);
  CAPTURE(text);
  const std::string message =
      test::error_of([&] { (void)load_config(folder.write("a.json", filled)).resolved(); });
  CHECK(message.size() < 1500);
  test::check_mentions(message, {R"(\x1b\x9b\nkkk)", "..."});
  CHECK(message.find_first_of("\x1b\x9b\n") == std::string::npos);
}

TEST_CASE("a long alias or override is cut short too") {
  const std::string word(100'000, 'k');
  CHECK(test::error_of([&] { parse_config("a: *" + word); }).size() < 500);
  CHECK(test::error_of([&] { (void)parse_config("[1]").with(word + "=1"); }).size() < 500);
}
