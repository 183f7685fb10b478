#include <algorithm>

#include "input.hpp"
#include "optx/vocabulary.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using Format = optx::VocabularyFormat;
  const fuzz::File file(fuzz::text_of(data, size), ".txt");
  for (const Format format : {Format::automatic, Format::lines, Format::sentencepiece, Format::json,
                              Format::tiktoken, Format::bert}) {
    fuzz::succeeds([&] {
      const optx::Vocabulary vocabulary = optx::load_vocabulary(file.path, {.format = format});
      const std::int64_t count = std::min<std::int64_t>(vocabulary.size(), 1000);
      const std::vector<std::int64_t> indices =
          optx::match_vocabularies(vocabulary, vocabulary, {.num_new_ids = count, .old_vocab_size = count});
      for (std::int64_t id = 0; id < count; ++id)
        fuzz::require(indices[static_cast<std::size_t>(id)] == (vocabulary.token(id) ? id : -1));
      using Spelling = optx::TokenSpelling;
      for (const Spelling spelling : {Spelling::byte_level, Spelling::sentencepiece, Spelling::wordpiece}) {
        const optx::Vocabulary respelt = vocabulary.with_spelling(spelling);
        for (const std::int64_t id : optx::match_vocabularies(vocabulary, respelt, {.num_new_ids = count}))
          fuzz::require(id == -1 || vocabulary.token(id).has_value());
      }
    });
  }
  return 0;
}
