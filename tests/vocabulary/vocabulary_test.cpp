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
      {"v.tiktoken",
       "dGhl 3\r\n \r\nIHRoZQ== 0\r\n/wA= 1\r\n= 4",
       {" the", {"\xff\0", 2}, "<hole>", "the", ""}},
      {"tokenizer.model", "IQ== 0\ndGhl 1\n", {"!", "the"}},
      {"v.txt", "dGhl 0\nYW5k 1\n", {"the"}, {.format = VocabularyFormat::tiktoken, .size = 1}},
      {"v.tiktoken", "a\nb\n", {"a", "b"}},
      {"v.txt", "cat\n\n##s\n", {"cat", "", "##s"}, {.format = VocabularyFormat::bert}},
      {"v.txt",
       "cat\r\n\r\ncat\r a\n\n",
       {"<hole>", "<hole>", "cat", " a", ""},
       {.format = VocabularyFormat::bert}},
      {"v.txt", "a\nb\na\n", {"<hole>", "b"}, {.format = VocabularyFormat::bert, .size = 2}},
      // Honest lines that come close to another format.
      {"v.txt", "new york\nsan jose\n", {"new york", "san jose"}},
      {"v.txt", "a b\nc d\n", {"a b", "c d"}},
      {"v.txt", "room 1\nroom 2\n", {"room 1", "room 2"}},
      {"v.txt", "route 66\narea 51\ncat\n", {"route 66", "area 51", "cat"}},
      {"v.txt", "1,000\n2,000\n", {"1,000", "2,000"}},
      {"v.txt", "GGUF\nPK\n", {"GGUF", "PK"}},
      {"v.txt", "the 9\ncat 2\n", {"the 9", "cat 2"}, {.format = VocabularyFormat::lines}},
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
      {"v.txt", "a\n\r\nb\n", "line 2: expected a token, got an empty line; name the format 'bert'"},
      {"merges.txt", "#version: 0.2\nh e\n", "merges"},
      {"codes", "t h 90\nth e</w> 80\n", "merges"},
      {"dict.txt", "that 900\nwith 80\n, 7\n", "a word and a number"},
      {"v.csv", "the,9\ncat,12\n", "a word and a number"},
      {"glove.txt", "the 0.4 -1e-2\ncat 0.1 0.3\n", "a word and a number"},
      {"spiece.model", "\n\x0e\n\x05<unk>\x15", "SentencePiece model"},
      {"v.txt", "version https://git-lfs.github.com/spec/v1\nsize 12\n", "Git LFS"},
      {"v.txt.gz", "\x1f\x8b\x08\nabc", "an archive"},
      {"v.tiktoken", "IQ== 0\nI!== 1\n", "line 2: expected tiktoken's"},
      {"tokenizer.model", "IQ== 0\nIg== 2147483648\n", "line 2: expected tiktoken's"},
      {"v.tiktoken", "IQ== 0\nIg== 0\n", "both have id 0"},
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
  CHECK_REFUSED(match_vocabularies(repeats, plain), "old vocabulary", "repeats.txt", "'b'", "lines 2 and 4",
                "format 'bert'");
  const Vocabulary as_bert =
      load_vocabulary(folder.path() / "repeats.txt", {.format = VocabularyFormat::bert});
  CHECK(match_vocabularies(as_bert, plain) == Indices{3, 0});
  CHECK_REFUSED(match_vocabularies(plain, repeats, {.new_vocab_offset = 1}), "new vocabulary",
                "lines 2 and 4");
  CHECK(match_vocabularies(repeats, plain, {.old_vocab_size = 3}) == Indices{1, 0});
  CHECK(match_vocabularies(plain, repeats, {.new_vocab_offset = 2}) == Indices{-1, 0});
}

TEST_CASE("a huge id costs nothing, or is refused before its rows are made") {
  const Vocabulary sparse = Vocabulary::from_ids({{"the", INT32_MAX}});
  const Vocabulary small(Names{"a", "the"});
  CHECK(match_vocabularies(sparse, small) == Indices{-1, INT32_MAX});
  CHECK(match_vocabularies(small, sparse, {.new_vocab_offset = INT32_MAX - 1}) == Indices{-1, 1});
  CHECK_REFUSED(match_vocabularies(small, sparse), "match_vocabularies", "at most 16777216", "num_new_ids");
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
