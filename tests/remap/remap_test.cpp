#include "optx/remap.hpp"

#include <cmath>

#include "config/reference.hpp"
#include "io/files.hpp"
#include "optx/tree_file.hpp"
#include "remap/remapping.hpp"

namespace optx::test {
namespace {

namespace fs = std::filesystem;
using detail::ConfigNode;
using Floats = std::vector<float>;

Tree floats(const Shape& shape, const Floats& values) { return Tensor(shape, values); }

std::vector<double> flat(const ConfigNode* rows) {
  std::vector<double> values;
  for (const ConfigNode& row : rows->children()) {
    for (const double value : numbers(&row)) values.push_back(value);
  }
  return values;
}

std::vector<double> from_shards(const MatrixInitializer& initializer, std::size_t shard_rows) {
  const Shape whole = initializer.shape();
  std::vector<double> values;
  for (std::size_t first = 0; first < whole[0]; first += shard_rows) {
    const Shape shard{std::min(shard_rows, whole[0] - first), whole[1]};
    for (const double value : initializer(shard, static_cast<std::int64_t>(first)).to_vector())
      values.push_back(value);
  }
  return values;
}

TEST_CASE("every case recorded from TensorFlow, W1 to W8 among them, gives its matrix") {
  const ConfigNode reference = read_reference("tensorflow_remap.json");
  REQUIRE(reference.find("cases")->children().size() == 30);
  const Folder folder;
  const fs::path path = folder.path() / "old";
  for (const ConfigNode& each : reference.find("cases")->children()) {
    CAPTURE(each.find("name")->text);
    const auto whole = [&](const char* key) { return std::stoll(each.find(key)->text); };
    const auto vocabulary = [&](const char* key) -> VocabularySource {
      if (each.find(key)->is_null()) return {};
      std::string text;
      for (const ConfigNode& token : each.find(key)->children()) text += token.text + "\n";
      return folder.write(key, text);
    };
    const auto rows = each.find("old_matrix")->children();
    const Tensor old(Shape{rows.size(), rows[0].children().size()}, flat(each.find("old_matrix")));
    save_tree(path, Tree{{"w", Tensor(old, DType::f32)}});
    const std::vector<double> expected = flat(each.find("expected"));

    RemapMatrixOptions options{vocabulary("old_row_vocab"),
                               vocabulary("new_row_vocab"),
                               vocabulary("old_col_vocab"),
                               vocabulary("new_col_vocab"),
                               whole("new_row_vocab_offset"),
                               whole("num_rows_to_load"),
                               whole("new_col_vocab_size"),
                               whole("old_row_vocab_size"),
                               whole("num_row_oov_buckets"),
                               whole("num_col_oov_buckets"),
                               -1,
                               std::stod(each.find("fill")->text)};
    for (const std::int64_t max_rows : {-1, 1, 2}) {
      options.max_rows_in_memory = max_rows;
      const Tensor result = load_and_remap_matrix(path, "w", options);
      CHECK(result.shape() == Shape::from(numbers(each.find("expected_shape"))));
      CHECK(result.to_vector() == expected);
    }
    if (options.new_row_vocab_offset != 0) continue;

    MatrixInitializerOptions form{
        options.old_row_vocab,      options.new_row_vocab,       options.old_col_vocab,
        options.new_col_vocab,      options.num_rows_to_load,    options.new_col_vocab_size,
        options.old_row_vocab_size, options.num_row_oov_buckets, options.num_col_oov_buckets};
    if (std::stod(each.find("fill")->text) != 0) form.fill = options.fill;
    const MatrixInitializer matrix = matrix_initializer(path, "w", form);
    const std::size_t half = (matrix.shape()[0] + 1) / 2;
    CHECK(from_shards(matrix, half) == expected);
    CHECK(from_shards(matrix, 1) == expected);
    if (!each.find("old_col_vocab")->is_null() || options.num_col_oov_buckets != 0) continue;

    const MatrixInitializer embedding =
        embedding_initializer(path, "w", options.old_row_vocab, options.new_row_vocab,
                              {options.num_rows_to_load, options.new_col_vocab_size,
                               options.old_row_vocab_size, options.num_row_oov_buckets, -1, options.fill});
    CHECK(from_shards(embedding, half) == expected);
  }
}

/// The matrix [[1, 2], [3, 4]] with the rows "a" and "b".
struct Small {
  Folder folder;
  fs::path path = folder.path() / "old";
  Vocabulary ab{Names{"a", "b"}};
  Vocabulary bxa{Names{"b", "x", "a"}};

  explicit Small(DType dtype = DType::f32) {
    save_tree(path, Tree{{"w", counting({2, 2}, 1, dtype)}, {"bias", counting({2})}}, {.checksums = true});
  }
  Tensor load(const RemapMatrixOptions& options) const { return load_and_remap_matrix(path, "w", options); }
};

TEST_CASE("the errors of a matrix's remapping name their cause") {
  const Small small;
  const auto refusal = [&](auto change) {
    RemapMatrixOptions options{.old_row_vocab = small.ab, .new_row_vocab = small.bxa};
    change(options);
    return error_of([&] { small.load(options); });
  };
  const Vocabulary xyab(Names{"x", "y", "a", "b"});
  using O = RemapMatrixOptions;
  const std::vector<std::pair<std::function<void(O&)>, std::string>> cases = {
      {[](O& o) { o = {}; }, "got none"},
      {[](O& o) { o.new_row_vocab = {}; }, "both old_row_vocab and new_row_vocab"},
      {[&](O& o) { o.new_col_vocab = small.ab; }, "both old_col_vocab and new_col_vocab"},
      {[](O& o) { o.num_row_oov_buckets = -1; }, "num_row_oov_buckets"},
      {[](O& o) { o.num_col_oov_buckets = -1; }, "num_col_oov_buckets"},
      {[](O& o) { o.new_row_vocab_offset = -1; }, "new_row_vocab_offset"},
      {[](O& o) { o.new_row_vocab_offset = 4; }, "new_row_vocab_offset must be at most 3"},
      {[](O& o) { o.new_row_vocab_offset = 1, o.num_rows_to_load = 3; },
       "num_rows_to_load must be at most 2"},
      {[](O& o) { o.num_rows_to_load = INT64_MAX; }, "num_rows_to_load"},
      {[&](O& o) { o.old_col_vocab = o.new_col_vocab = small.ab, o.new_col_vocab_size = 3; }, "at most 2"},
      {[](O& o) { o.old_row_vocab_size = 0; }, "old_row_vocab_size"},
      {[](O& o) { o.old_row_vocab_size = -2; }, "old_row_vocab_size"},
      {[](O& o) { o.old_row_vocab_size = 3; }, "old_row_vocab_size must be at most 2"},
      {[](O& o) { o.new_col_vocab_size = 1; }, "must be the old 2, got 1"},
      {[&](O& o) { o.old_row_vocab = xyab; }, "needs old row 3"},
      {[&](O& o) { o.old_col_vocab = xyab, o.new_col_vocab = small.ab; }, "needs old column 2"},
      {[&](O& o) { o = {.old_col_vocab = small.ab, .new_col_vocab = small.ab, .num_rows_to_load = 3}; },
       "at most 2"},
      {[](O& o) { o.max_rows_in_memory = 0; }, "max_rows_in_memory"},
      {[](O& o) { o.fill = Fill::Function(); }, "callable"},
      {[](O& o) { o.fill = std::nan(""); }, "nan"},
      {[](O& o) { o.fill = 1e300; }, "f32 can hold"},
      {[&](O& o) { o.new_row_vocab = small.folder.write("new", "a\n\nb"), o.num_rows_to_load = 1; },
       "line 2"},
  };
  for (const auto& [change, message] : cases)
    check_mentions(refusal(change), {"load_and_remap_matrix", message});

  const O rows{.old_row_vocab = small.ab, .new_row_vocab = small.bxa};
  CHECK_REFUSED(load_and_remap_matrix(small.path, "v", rows), "no tensor 'v'", "'w'");
  CHECK_REFUSED(load_and_remap_matrix(small.path, "bias", rows), "rank 2", "f32[2]");
  CHECK_REFUSED(Small(DType::i32).load(rows), "float", "i32");
  CHECK_REFUSED(embedding_initializer(small.path, "w", small.ab, small.bxa, {.embedding_dim = 3}),
                "embedding_dim");
  const MatrixInitializer initializer = embedding_initializer(small.path, "w", small.ab, small.bxa);
  for (const Shape& shard : {Shape{2}, Shape{0, 2}, Shape{1, 3}})
    CHECK_REFUSED(initializer(shard), to_string(shard));
  CHECK_REFUSED(initializer({2, 2}, 2), "within 3 rows");
  CHECK_REFUSED(initializer({2, 2}, -1), "within 3 rows");
  flip_last_bit(small.path);
  CHECK_REFUSED(small.load(rows), "checksum");
}

TEST_CASE("every float dtype loads, past a byte-order mark and unchecked old lines") {
  for (const DType dtype : {DType::f32, DType::f64, DType::f16, DType::bf16}) {
    const Small small(dtype);
    const Tensor result = small.load({.old_row_vocab = small.folder.write("v",
                                                                          "\xef\xbb\xbf"
                                                                          "a\nb\n\nb\n"),
                                      .new_row_vocab = small.bxa,
                                      .old_row_vocab_size = 2,
                                      .fill = 0.5});
    CHECK(result.dtype() == dtype);
    CHECK(result.to_vector() == std::vector<double>{3, 4, 0.5, 0.5, 1, 2});
  }
}

TEST_CASE("a fill sees the position in the whole result") {
  const Small small;
  const Fill fill = [](Fill::Position at) { return static_cast<double>(100 + 10 * at[0] + at[1]); };
  const Tensor result = small.load({.old_row_vocab = small.ab,
                                    .new_row_vocab = small.bxa,
                                    .new_row_vocab_offset = 1,
                                    .num_row_oov_buckets = 1,
                                    .num_col_oov_buckets = 1,
                                    .fill = fill});
  CHECK(Tree(result) == floats({3, 3}, {110, 111, 112, 1, 2, 122, 130, 131, 132}));
}

TEST_CASE("the mean fills rows, columns and their corners, alike in every sharding") {
  const Small small;
  const MatrixInitializer initializer = matrix_initializer(small.path, "w",
                                                           {.old_row_vocab = small.ab,
                                                            .new_row_vocab = small.bxa,
                                                            .num_col_oov_buckets = 1,
                                                            .fill = Fill::mean()});
  for (const std::size_t rows : {1, 2, 3})
    CHECK(from_shards(initializer, rows) == std::vector<double>{3, 4, 3.5, 2, 3, 2.5, 1, 2, 1.5});
}

TEST_CASE("an embedding's default fill is a truncated normal that only the seed decides") {
  const Folder folder;
  save_tree(folder.path() / "old", Tree{{"w", Tensor::zeros(DType::f32, {1, 64})}});
  const auto with_seed = [&](std::uint64_t seed) {
    return embedding_initializer(folder.path() / "old", "w", Vocabulary(Names{"a"}), Vocabulary(Names{"b"}),
                                 {.num_oov_buckets = 999, .seed = seed});
  };
  const std::vector<double> values = with_seed(1)().to_vector();
  CHECK((from_shards(with_seed(1), 333) == values));
  CHECK((with_seed(2)().to_vector() != values));
  double sum = 0, squares = 0, largest = 0;
  for (const double value : values) {
    sum += 8 * value;
    squares += 64 * value * value;
    largest = std::max(largest, std::abs(8 * value));
  }
  CHECK(sum / 64'000 == Approx(0).margin(0.015));
  CHECK(std::sqrt(squares / 64'000) == Approx(0.8796).margin(0.01));
  CHECK((largest > 1.99 && largest <= 2));
}

TEST_CASE("remap follows an index array on any axis of any rank") {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    Shape shape;
    for (std::size_t axis = 0, rank = 1 + random() % 4; axis < rank; ++axis) shape.push_back(random() % 4);
    const std::size_t axis = random() % shape.rank();
    std::vector<std::int64_t> indices(random() % 6);
    for (std::int64_t& index : indices) index = static_cast<std::int64_t>(random() % (shape[axis] + 1)) - 1;

    std::size_t outer = 1, inner = 1;
    for (std::size_t i = 0; i < shape.rank(); ++i) (i < axis ? outer : inner) *= i == axis ? 1 : shape[i];
    std::vector<double> expected;
    for (std::size_t o = 0; o < outer; ++o) {
      for (const std::int64_t index : indices) {
        for (std::size_t i = 0; i < inner; ++i)
          expected.push_back(index < 0 ? -7 : static_cast<double>((o * shape[axis] + index) * inner + i));
      }
    }
    const Tensor result = remap(counting(shape, 0, round % 2 == 0 ? DType::i16 : DType::f64), indices,
                                {.axis = static_cast<std::int64_t>(axis), .fill = -7});
    REQUIRE(result.shape() == shape.with(axis, indices.size()));
    REQUIRE(result.to_vector() == expected);
  }
}

TEST_CASE("grow keeps the old cells, of strided memory too") {
  const Floats columns{1, 3, 2, 6};
  const TensorView old(columns.data(), DType::f32, {2, 2}, {1, 2});
  CHECK(Tree(grow(old, 3, {.fill = Fill::mean()})) == floats({3, 2}, {1, 2, 3, 6, 2, 4}));
  CHECK(Tree(grow(old, 3, {.axis = -1, .fill = Fill::mean()})) == floats({2, 3}, {1, 2, 1.5, 3, 6, 4.5}));
  CHECK_REFUSED(grow(old, 1), "grow", "extent");
  CHECK_REFUSED(grow(Tensor(1.0), 2), "axis of []");
  CHECK_REFUSED(remap(old, {2}), "old row 2");
  CHECK_REFUSED(remap(old, {-2}), "old row -2");
  CHECK_REFUSED(remap(old, {-1}, {.fill = Fill::mean()}), "nothing is kept");
  CHECK_REFUSED(grow(counting({2}, 0, DType::u8), 3, {.fill = 0.5}), "u8 can hold");
}

TEST_CASE("no more than max_rows_in_memory old rows are read at once, and none twice") {
  const Tensor memory = counting({100, 3});
  detail::OldTensor old = detail::OldTensor::of(memory);
  std::size_t most = 0, total = 0;
  old.read = [&, read = old.read](std::size_t first, std::size_t bytes, void* out) {
    most = std::max(most, bytes);
    total += bytes;
    read(first, bytes, out);
  };
  detail::AxisIndices reversed(100);
  for (int i = 0; i < 100; ++i) reversed[i] = 99 - i;
  Tensor result = Tensor::zeros(DType::f32, {100, 3});
  detail::remap_into(result, 0, old, {"test", {reversed, std::nullopt}, std::nullopt, 7});
  CHECK(most == sizeof(float) * 7 * 3);
  CHECK(total == memory.bytes());
  CHECK(result.values<float>()[0] == 297);
}

}  // namespace
}  // namespace optx::test
