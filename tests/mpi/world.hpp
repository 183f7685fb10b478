// Every rank runs every test. A test that ends early on one rank would leave the others waiting, so these
// use CHECK and never REQUIRE.
#pragma once

#include <optx/mpi.hpp>
#include <optx/optx.hpp>
#include <random>
#include <string>
#include <vector>

#include "support/catch.hpp"

namespace optx::test {

struct World {
  World() {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
  }
  World(const World&) = delete;
  ~World() { MPI_Finalize(); }

  bool is_last() const { return rank == ranks - 1; }

  MPI_Comm comm = MPI_COMM_WORLD;
  int rank = 0;
  int ranks = 1;
};

inline const World& world() {
  static const World kWorld;
  return kWorld;
}

inline GradientTransformation parallel(const GradientTransformation& inner, bool sharded) {
  return mpi::data_parallel(inner, world().comm, {.shard_state = sharded});
}

inline std::string text_of_rank_0(std::string text) {
  int size = static_cast<int>(text.size());
  MPI_Bcast(&size, 1, MPI_INT, 0, world().comm);
  text.resize(size);
  MPI_Bcast(text.data(), size, MPI_CHAR, 0, world().comm);
  return text;
}

inline bool has_same_bits_everywhere(const Tree& tree) {
  std::string bytes;
  for (const NamedLeaf& each : leaves(to_dense(tree))) {
    bytes += each.path;
    if (each.leaf.kind() == TreeKind::tensor)
      bytes.append(static_cast<const char*>(each.leaf.tensor().data()), each.leaf.tensor().bytes());
  }
  return bytes == text_of_rank_0(bytes);
}

/// Checks that `call` throws the same Error on every rank, and that it mentions `parts`.
template <class Call>
void check_all_refuse(Call call, const std::vector<std::string>& parts) {
  std::string message = "nothing was thrown";
  try {
    call();
  } catch (const Error& error) {
    message = error.what();
  }
  CHECK(message == text_of_rank_0(message));
  check_mentions(message, parts);
}

/// Multiples of 3/256 up to 0.75, so that means over 1 to 4 ranks are exact.
inline Tensor coarse_values(DType dtype, const Shape& shape, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<double> values(shape.count());
  for (double& value : values) value = (static_cast<int>(random() % 129) - 64) * 3.0 / 256;
  return {Tensor(shape, values), dtype};
}

inline Tree mixed_params() {
  return {
      {"bias", coarse_values(DType::f32, {5}, 1)},
      {"count", std::int64_t{7}},
      {"embedding", coarse_values(DType::f32, {9, 4}, 2)},
      {"half", coarse_values(DType::bf16, {3, 7}, 3)},
      {"layers", Tree::list({coarse_values(DType::f64, {6, 5}, 4), coarse_values(DType::f32, {4, 67}, 5)})},
      {"table", coarse_values(DType::f64, {8, 2}, 6)}};
}

/// Over the steps, the ranks' leaves meet as dense, row-sparse and absent in every combination.
inline Tree mixed_gradient(int rank, int step) {
  std::uint64_t seed = 1000 * step + 100 * rank;
  Tree grads = map(mixed_params(), [&](const std::string&, const TensorView& param) {
    return is_float(param.dtype()) ? Tree(coarse_values(param.dtype(), param.shape(), ++seed)) : Tree(absent);
  });
  const std::vector<std::int32_t> rows{rank + 1, step % 8, rank + 1};
  grads["embedding"] = RowSparse{rows, coarse_values(DType::f32, {3, 4}, ++seed), 9};
  if ((rank + step) % 3 != 0) grads["table"] = RowSparse{rows, coarse_values(DType::f64, {3, 2}, ++seed), 8};
  if ((rank + step) % 4 == 1) grads["embedding"] = absent;
  if (step == 2 || (step == 3 && rank == 0)) grads["bias"] = absent;
  return grads;
}

/// Row-sparse if no part is dense, and absent if all are.
inline Tree mean_of_leaves(const std::vector<TreeView>& parts) {
  Tree dense = absent;
  std::vector<std::int64_t> rows;
  bool sparse = true;
  for (const TreeView& part : parts) {
    if (part.kind() == TreeKind::absent) continue;
    const Tree values = cast(to_dense(part), DType::f64);
    dense = dense.kind() == TreeKind::absent ? values : add(dense, values);
    sparse = sparse && part.kind() == TreeKind::row_sparse;
    if (!sparse) continue;
    for (const double row : part.row_sparse().indices.to_vector())
      rows.push_back(static_cast<std::int64_t>(row));
  }
  if (dense.kind() == TreeKind::absent) return dense;
  for (double& value : dense.tensor().values<double>()) value /= static_cast<double>(parts.size());
  if (!sparse) return dense;
  std::sort(rows.begin(), rows.end());
  rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
  const Shape shape = dense.tensor().shape();
  std::vector<double> values;
  for (const std::int64_t row : rows) {
    const auto all = dense.tensor().values<double>().subspan(row * shape[1], shape[1]);
    values.insert(values.end(), all.begin(), all.end());
  }
  return RowSparse{rows, Tensor(shape.with(0, rows.size()), values), shape[0]};
}

inline Tree mean_mixed_gradient(int step, int ranks = world().ranks) {
  std::vector<Tree> all;
  all.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) all.push_back(mixed_gradient(rank, step));
  const auto mean = [&](auto pick) {
    std::vector<TreeView> parts;
    parts.reserve(all.size());
    for (const Tree& each : all) parts.emplace_back(pick(each));
    return mean_of_leaves(parts);
  };
  Tree grads;
  for (const char* key : {"bias", "count", "embedding", "half", "table"})
    grads[key] = mean([&](const Tree& each) -> const Tree& { return each[key]; });
  for (const std::size_t layer : {0, 1})
    grads["layers"].push_back(mean([&](const Tree& each) -> const Tree& { return each["layers"][layer]; }));
  return grads;
}

}  // namespace optx::test
