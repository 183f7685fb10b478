#include "optx/vocabulary.hpp"

#include <algorithm>
#include <numeric>

#include "io/files.hpp"

namespace optx::test {
namespace {

using Indices = std::vector<std::int64_t>;

/// By id, with "<hole>" where there is no token.
Names tokens_of(const Vocabulary& vocabulary) {
  Names tokens;
  for (std::int64_t id = 0; id < vocabulary.size(); ++id)
    tokens.emplace_back(vocabulary.token(id).value_or("<hole>"));
  return tokens;
}

TEST_CASE("vocabulary files give their tokens") {
  struct Case {
    std::string name, text;
    Names tokens;
    LoadVocabularyOptions options{};
  };
  const std::vector<Case> cases = {
      {"v.txt", "a\nb\n", {"a", "b"}},
      {"v.txt",
       "\xef\xbb\xbf"
       "a\r\nb\r",
       {"a", "b"}},
      {"v.txt", "a\nb\n\n\r\n\n", {"a", "b"}},
      {"v.txt", " \na\rb\nc\r\r\n#\t1\n\xff", {" ", "a\rb", "c\r", "#\t1", "\xff"}},
      {"v.txt", "[PAD]\n[UNK]\n", {"[PAD]", "[UNK]"}},
      {"v.txt", "{\n\"\n}\n", {"{", "\"", "}"}},
      {"v.txt", "a\nb\n\nc\n", {"a", "b"}, {.size = 2}},
      {"v.vocab", "<unk>\t0\r\n▁a\t-1.5\n\t\t-1e1\n", {"<unk>", "▁a", "\t"}},
      {"V.VOCAB", "a \t0 \n", {"a "}},
      {"v.txt", "a\t0\n", {"a"}, {.format = VocabularyFormat::sentencepiece}},
      {"v.vocab", "a\t0\n", {"a\t0"}, {.format = VocabularyFormat::lines}},
      {"v.txt", R"({"a": 0})", {"a"}, {.format = VocabularyFormat::json}},
      {"v.json",
       "\xef\xbb\xbf"
       R"({"model": 3, "\u0120a\n": 0, "": 1})",
       {"Ġa\n", "", "<hole>", "model"}},
      {"v.json", R"({"a": 0, "b": 2})", {"a", "<hole>"}, {.size = 2}},
      {"v.json",
       R"({"version": "1.0", "model": {"vocab": {"a": 0, "<s>": 1, "<x>": 2}, "merges": [["a", "b"]]},
           "added_tokens": [{"id": 1, "content": "<s>"}, {"content": "<y>", "id": 2}, {"id": 4, "content": "z"}]})",
       {"a", "<s>", "<y>", "<hole>", "z"}},
      {"v.json",
       R"({"added_tokens": [], "model": {"vocab": [["<unk>", 0.0], ["a", -2.5]]}})",
       {"<unk>", "a"}},
  };
  const Folder folder;
  for (const Case& each : cases) {
    CAPTURE(each.text);
    CHECK(tokens_of(load_vocabulary(folder.write(each.name, each.text), each.options)) == each.tokens);
  }
}

TEST_CASE("a vocabulary file that would be misread is refused") {
  const std::vector<std::array<std::string, 3>> cases = {
      {"v.txt", "", "empty file"},
      {"v.txt", "\r\n\n", "empty file"},
      {"v.txt", "a\n\r\nb\n", "line 2"},
      {"v.txt", "a\t0\nb\t-1\n\n", "a tab on every line"},
      {"v.txt", "{\n  \"a\": 0\n}\n", "JSON"},
      {"v.txt", R"({"a": 0, "b)", "JSON"},
      {"v.txt", R"(["a", "b"])", "JSON"},
      {"v.txt",
       std::string("\xff\xfe"
                   "a\0",
                   4),
       "UTF-16"},
      {"v.txt", "a\rb\r", "CR alone"},
      {"v.vocab", "a\t0\nb\n", "line 2: expected a token, a tab and a score"},
      {"v.vocab", "a\tb\n", "line 1"},
      {"v.vocab", "a\t0\rb\t-1\r", "CR alone"},
      {"v.json", "a\nb\n", "expected JSON"},
      {"v.json", "[]", "expected an object"},
      {"v.json", "{}", "got none"},
      {"v.json", R"({"a": 0, "a": 1})", "'a' is repeated"},
      {"v.json", R"({"a": 0, "b": 0})", "both have id 0"},
      {"v.json", R"({"a": -1})", "got -1"},
      {"v.json", R"({"a": 1000000000000})", "got 1000000000000"},
      {"v.json", R"({"model": {}})", "model.vocab"},
      {"v.json", R"({"model": {"vocab": ["a"]}})", "[token, score]"},
      {"v.json", R"({"model": {"vocab": {"a": 0}}, "added_tokens": [{"id": 1}]})", "added_tokens"},
  };
  const Folder folder;
  for (const auto& each : cases)
    CHECK_REFUSED(load_vocabulary(folder.write(each[0], each[1])), each[0], each[2]);
  CHECK_REFUSED(load_vocabulary(folder.path() / "lost"), "lost", "No such file");
  CHECK_REFUSED(load_vocabulary(folder.write("v.txt", "a"), {.size = 2}), "size", "at most 1");
}

TEST_CASE("vocabularies with holes are matched by token") {
  const Vocabulary old_vocab = Vocabulary::from_ids({{"c", 5}, {"a", 0}, {"b", 2}});
  CHECK((old_vocab.size() == 6 && old_vocab.num_tokens() == 3 && old_vocab.id("c") == 5));
  CHECK((!old_vocab.id("z") && !old_vocab.token(1) && !old_vocab.token(-1) && !old_vocab.token(INT64_MAX)));
  const Vocabulary new_vocab = Vocabulary::from_ids({{"c", 0}, {"z", 1}, {"a", 3}});
  CHECK(match_vocabularies(old_vocab, new_vocab, {.num_oov_buckets = 1}) == Indices{5, -1, -1, 0, -1});
  CHECK(match_vocabularies(old_vocab, new_vocab, {.old_vocab_size = 5}) == Indices{-1, -1, -1, 0});
  CHECK(match_vocabularies(Vocabulary(Names{}), new_vocab, {.new_vocab_offset = 3}) == Indices{-1});
  CHECK_REFUSED(Vocabulary::from_ids({{"a", -1}}), "'a'", "-1");
}

TEST_CASE("a repeated token is an error only where one row would have two meanings") {
  const Folder folder;
  const Vocabulary repeats = load_vocabulary(folder.write("repeats.txt", "a\nb\nc\nb\n"));
  const Vocabulary plain(Names{"b", "a"});
  CHECK_REFUSED(match_vocabularies(repeats, plain), "old vocabulary", "repeats.txt", "'b'", "lines 2 and 4");
  CHECK_REFUSED(match_vocabularies(plain, repeats, {.new_vocab_offset = 1}), "new vocabulary",
                "lines 2 and 4");
  CHECK(match_vocabularies(repeats, plain, {.old_vocab_size = 3}) == Indices{1, 0});
  CHECK(match_vocabularies(plain, repeats, {.new_vocab_offset = 2}) == Indices{-1, 0});
}

TEST_CASE("a large shuffled vocabulary gives its permutation") {
  Indices order(20'000);
  std::iota(order.begin(), order.end(), 0);
  Names old_tokens;
  for (const std::int64_t id : order) old_tokens.push_back(std::to_string(id));
  std::shuffle(order.begin(), order.end(), std::mt19937(1));
  Names new_tokens;
  for (std::int64_t& id : order) {
    new_tokens.push_back(std::to_string(id) + (id % 7 == 0 ? "x" : ""));
    if (id % 7 == 0) id = -1;
  }
  CHECK((match_vocabularies(Vocabulary(old_tokens), Vocabulary(new_tokens)) == order));
}

}  // namespace
}  // namespace optx::test
