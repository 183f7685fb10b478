#include "mpi/own_state.hpp"

#include <algorithm>

#include "mpi/dense_buffer.hpp"
#include "mpi/replicas.hpp"
#include "optx/mpi.hpp"
#include "support/fail.hpp"
#include "tensor/elements.hpp"
#include "transfer/saved_state.hpp"

namespace optx::detail {
namespace {

/// Those whose layout is the same on every rank.
std::vector<const StateTensor*> outside_data_parallel(const FlatState& state) {
  std::vector<const StateTensor*> outside;
  for (const StateTensor& tensor : state.tensors) {
    const StatePart* part = tensor.part;
    while (part->parent && part->as<mpi::DataParallelState>() == nullptr) part = &state.parts[*part->parent];
    if (part->as<mpi::DataParallelState>() == nullptr && !tensor.field->holds(FieldRole::any_layout))
      outside.push_back(&tensor);
  }
  return outside;
}

std::string own_name(const Ranks& ranks, const std::string& name) {
  return fmt::format("{}/{}/{}/{}", kRanksName, ranks.count(), ranks.own(), name);
}

/// The mean of floats, and for flags whether any rank has them. Counts are rank 0's.
Tensor combined(const Ranks& ranks, const TensorView& own) {
  if (own.dtype() != DType::boolean && !is_float(element_dtype(own.dtype()))) return Tensor(own);
  Tensor values(own, DType::f64);
  const std::span<double> all = values.values<double>();
  const bool is_flag = own.dtype() == DType::boolean;
  for (double& value : all) value /= is_flag ? 1 : ranks.count();
  for (std::size_t first = 0; first < all.size(); first += kBucketBytes) {
    const auto count = static_cast<int>(std::min(kBucketBytes, all.size() - first));
    ranks.require_success(MPI_Allreduce(MPI_IN_PLACE, &all[first], count, MPI_DOUBLE,
                                        is_flag ? MPI_MAX : MPI_SUM, ranks.comm()));
  }
  return {values, own.dtype()};
}

}  // namespace

std::list<Tensor> add_own_state(const Ranks& ranks, const StateView& state, FileContents& contents) {
  const FlatState flat(state);
  const std::vector<const StateTensor*> outside = outside_data_parallel(flat);
  // A digest is the same everywhere if the largest of it and of its complement are complements.
  std::vector<std::int64_t> extremes;
  std::uint64_t layout = 0;
  for (const StateTensor* tensor : outside) {
    const auto digest = static_cast<std::int64_t>(digest_of(tensor->memory));
    extremes.insert(extremes.end(), {digest, ~digest});
    layout = mix(hash_text(layout, tensor->name), tensor->memory.bytes());
  }
  ranks.all_gather(Purpose::comparison, {}, layout);
  ranks.take_largest(extremes);

  std::unordered_map<std::string, std::size_t> positions;
  for (std::size_t i = 0; i < contents.leaves.size(); ++i) positions.emplace(contents.leaves[i].name, i);
  std::list<Tensor> means;
  for (std::size_t i = 0; i < outside.size(); ++i) {
    if (extremes[2 * i] == ~extremes[2 * i + 1]) continue;
    const StateTensor& own = *outside[i];
    Tensor mean = combined(ranks, own.memory);
    if (ranks.own() == 0)
      contents.leaves[positions.at(own.name)].memory = means.emplace_back(std::move(mean)).view();
    contents.leaves.push_back({own_name(ranks, own.name), own.memory});
  }
  return means;
}

std::vector<std::pair<TensorView, Tensor>> load_own_state(const Ranks& ranks, const StateView& state,
                                                          const Archive& archive) {
  const FlatState flat(state);
  std::vector<std::pair<TensorView, Tensor>> found;
  for (const StateTensor* tensor : outside_data_parallel(flat)) {
    const StoredTensor* stored = archive.find(own_name(ranks, tensor->name));
    if (stored != nullptr && is_restorable(stored->type(), tensor->memory, tensor->field))
      found.emplace_back(tensor->memory, load_tensor(*stored));
  }
  return found;
}

}  // namespace optx::detail
