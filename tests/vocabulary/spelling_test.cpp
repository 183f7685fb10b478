// Matching vocabularies that write their tokens in different ways.
#include "io/files.hpp"
#include "optx/remap.hpp"
#include "optx/tree_file.hpp"

namespace optx::test {
namespace {

using Indices = std::vector<std::int64_t>;

Indices matched(const Names& old_tokens, const Names& new_tokens) {
  return match_vocabularies(Vocabulary(old_tokens), Vocabulary(new_tokens));
}

// "é" here is the byte E9, and "Ã©" is the letter.
const Names kByteLevel{"Ġ", "Ġthe", "the", "s", "é", "Ã©", "Ċ", ",", "<s>"};

TEST_CASE("a spelling is told from the tokens") {
  Names hashtags{"##love"};
  for (int i = 0; i < 300; ++i) hashtags.push_back(std::to_string(i));
  const std::vector<std::pair<Names, TokenSpelling>> cases = {
      {kByteLevel, TokenSpelling::byte_level},
      {{"a", "ä¸Ń"}, TokenSpelling::byte_level},
      {{"Ġa", "Ġb", "##x", "<｜end▁of▁text｜>"}, TokenSpelling::byte_level},
      {{"▁the", "Ġ", "é", "中"}, TokenSpelling::sentencepiece},
      {{"a", "<0x0A>"}, TokenSpelling::sentencepiece},
      {{"the", "##s", "▁"}, TokenSpelling::wordpiece},
      {{"the", "é", "###"}, TokenSpelling::plain},
      {{"Ġurnal", "żejt", "ħobż"}, TokenSpelling::plain},
      {hashtags, TokenSpelling::plain},
  };
  for (const auto& each : cases) {
    CAPTURE(each.first);
    CHECK(Vocabulary(each.first).spelling() == each.second);
  }
}

TEST_CASE("byte-level and SentencePiece tokens are matched by their bytes") {
  const Names pieces{"<0x73>", "▁the", "▁", "é", "<0xE9>", "<0x0A>", "s", "<s>", "▁cat"};
  CHECK(matched(kByteLevel, pieces) == Indices{3, 1, 0, 5, 4, 6, 3, 8, -1});
  // "s" gets the row of the piece and not of the byte, which the tokenizer never gave.
  CHECK(matched(pieces, kByteLevel) == Indices{2, 1, -1, 6, 4, 3, 5, -1, 7});
  CHECK(match_vocabularies(Vocabulary(pieces), Vocabulary(kByteLevel),
                           {.new_vocab_offset = 3, .num_new_ids = 1, .old_vocab_size = 6}) == Indices{0});
  CHECK_REFUSED(matched(kByteLevel, {"▁the", "s", "▁the"}), "new vocabulary", "ids 0 and 2");
  CHECK_REFUSED(matched({"▁the", "▁the"}, kByteLevel), "old vocabulary", "ids 0 and 1");
}

TEST_CASE("every byte has its character in the byte-level alphabet") {
  // The ends of each of its runs.
  CHECK(matched({"Ā", "Ġ", "!", "~", "ġ", "ł", "¡", "¬", "Ń", "®", "ÿ"},
                {"<0x00>", "<0x20>", "<0x21>", "<0x7E>", "<0x7F>", "<0xA0>", "<0xA1>", "<0xAC>", "<0xAD>",
                 "<0xAE>", "<0xFF>"}) == Indices{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10});
}

TEST_CASE("a WordPiece token starts a word unless it is marked, special or punctuation") {
  CHECK(matched(kByteLevel, {"the", "##the", "##s", "s", ",", "<s>"}) == Indices{1, 2, 3, -1, 7, 8});
  CHECK(matched({"##中", "中", "##s", "the"}, {"▁the", "the", "s", "中"}) == Indices{3, -1, 2, 1});
}

TEST_CASE("tokens of one spelling are compared as they are written") {
  CHECK(matched(kByteLevel, {"Ġthe", "é"}) == Indices{1, 4});
  CHECK(matched({"▁a", "<0x41>", "A"}, {"<0x41>", "A", "<0x20>"}) == Indices{1, 2, -1});
  CHECK(matched({"▁a", "▁", "a"}, {"a", "▁"}) == Indices{2, 1});
  CHECK(matched({"the", "##the"}, {"the"}) == Indices{0});
}

TEST_CASE("an extended vocabulary keeps its rows, whatever its new tokens look like") {
  CHECK(matched({"the", "##s"}, {"the", "##s", "▁a", "▁b"}) == Indices{0, 1, -1, -1});
  CHECK(matched(kByteLevel, {"Ġthe", "é", "日本", "中文"}) == Indices{1, 4, -1, -1});
}

TEST_CASE("a match that rests on a close guess is refused") {
  const Names tied{"the", "##s", "▁a"};
  CHECK_REFUSED(matched(kByteLevel, tied), "new vocabulary", "sentencepiece or wordpiece", "'the'",
                "with_spelling");
  CHECK_REFUSED(matched(tied, kByteLevel), "old vocabulary", "'Ġthe'");
  CHECK(match_vocabularies(Vocabulary(kByteLevel),
                           Vocabulary(tied).with_spelling(TokenSpelling::wordpiece)) == Indices{1, 3, -1});
  CHECK(match_vocabularies(Vocabulary(kByteLevel), Vocabulary(tied).with_spelling(
                                                       TokenSpelling::sentencepiece)) == Indices{2, -1, -1});
  CHECK(matched(tied, {"▁a", "##s", "the"}) == Indices{2, 1, 0});
  CHECK_REFUSED(matched({"▁the", "a"}, {"Ġthe", "日本", "中文"}), "plain or byte_level");

  // One mark in a list of words: likely WordPiece's among 10, likely by chance among 1,000.
  const auto words = [](std::size_t count) {
    Names tokens{"the", "##s"};
    while (tokens.size() < count) tokens.push_back("w" + std::to_string(tokens.size()));
    return tokens;
  };
  CHECK(matched(kByteLevel, words(10))[0] == 1);
  CHECK_REFUSED(matched(kByteLevel, words(90)), "wordpiece or plain");
  CHECK_REFUSED(matched(kByteLevel, words(250)), "plain or wordpiece");
  CHECK(matched(kByteLevel, words(1000))[0] == 2);
}

TEST_CASE("plain tokens are text, unless they are said to be something else") {
  CHECK(matched(kByteLevel, {"é", "the", " the"}) == Indices{5, 2, 1});
  CHECK(matched({"▁the", "the"}, {"the", " the"}) == Indices{1, 0});
  const Vocabulary byte = Vocabulary(Names{"é"}).with_spelling(TokenSpelling::byte_level);
  CHECK(match_vocabularies(Vocabulary(kByteLevel), byte) == Indices{4});
}

TEST_CASE("files declare their spelling, and added tokens are plain text") {
  const Folder folder;
  const auto bytes = folder.write("v.tiktoken", "6Q== 0\nw6k= 1\nIHRoZQ== 2\nw7w= 3\ndGhl 4\n");
  const auto ids_of = [&](const std::string& json) {
    return match_vocabularies(load_vocabulary(bytes), load_vocabulary(folder.write("v.json", json)));
  };
  CHECK(ids_of(R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "ByteLevel"}]},
      "model": {"vocab": {"é": 0}}, "added_tokens": [{"id": 1, "content": "ü"}]})") == Indices{0, 3});
  CHECK(ids_of(R"({"decoder": {"type": "Metaspace", "replacement": "_"},
      "model": {"vocab": [["_the", 0], ["é", 0]]}})") == Indices{2, 1});
  CHECK(ids_of(R"({"model": {"continuing_subword_prefix": "@@", "vocab": {"the": 0, "@@the": 1}}})") ==
        Indices{2, 4});
  CHECK(ids_of(R"({"Ġthe": 0, "é": 1})") == Indices{2, 0});

  save_tree(folder.path() / "old", Tree{{"w", counting({5, 1}, 10)}});
  const auto pieces = folder.write("v.vocab", "é\t0\n▁the\t-1\n");
  CHECK(embedding_initializer(folder.path() / "old", "w", bytes, pieces)().to_vector() ==
        std::vector<double>{11, 12});
}

}  // namespace
}  // namespace optx::test
