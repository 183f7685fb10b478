#include "mpi/exchange.hpp"

#include <algorithm>
#include <climits>
#include <numeric>

#include "engine/record/intake.hpp"
#include "engine/record/stages.hpp"
#include "engine/record/sweep.hpp"
#include "support/fail.hpp"

namespace optx::detail {
namespace {

static_assert(sizeof(std::size_t) == sizeof(std::uint64_t), "row indices travel as MPI_UINT64_T");

constexpr std::array kArithmetics{DType::f32, DType::f64};

/// A sum of gradients has the largest of theirs.
enum Coverage : std::int64_t { kAbsent, kRows, kDense };

Coverage coverage_of(const Leaf& leaf) {
  return leaf.is_absent() ? kAbsent : leaf.on_rows() ? kRows : kDense;
}

void* scratch_for_rows(Plan& plan, const Leaf& leaf, const Shape& shape) {
  if (shape.count() > INT_MAX || shape[0] > INT_MAX) {
    fail(plan.function,
         "expected fewer than 2^31 values in the ranks' rows at {}, got shape {}; pass a dense gradient",
         plan.path_of(leaf), to_string(shape));
  }
  return plan.scratch(shape.count() * size_of(leaf.arithmetic()));
}

}  // namespace

Exchange::Exchange(const Ranks& ranks, const Updates& updates)
    : ranks_(ranks),
      updates_(updates),
      parcels_(plan().arena.array<Parcel>(scope_of(updates).leaves.size())) {
  std::size_t count = 0;
  for (Leaf* leaf : scope_of(updates).leaves) {
    if (leaf->shape != nullptr) parcels_[count++] = {leaf, kEveryRank};
  }
  parcels_ = parcels_.first(count);
}

Exchange::Exchange(const Ranks& ranks, const Updates& updates, const LeafValues<Placement>& placements)
    : Exchange(ranks, updates) {
  auto parcel = parcels_.begin();
  for (const void* placed : bind_values(scope_of(updates), placements.resolved.get())) {
    if (placed != nullptr) (parcel++)->owner = static_cast<const Placement*>(placed)->owner;
  }
}

double Exchange::average(Purpose purpose, double number, std::uint64_t signature) {
  // Stages before this one may throw, which they must do before the all-gather.
  InnerUpdates all(updates_);
  all.flush();
  const std::span<std::int64_t> forms = plan().arena.array<std::int64_t>(parcels_.size());
  for (std::size_t i = 0; i < forms.size(); ++i) {
    const auto [leaf, owner] = parcels_[i];
    forms[i] = coverage_of(*leaf);
    signature =
        mix(mix(mix(mix(signature, leaf->path), leaf->shape->count()), leaf->arithmetic() == DType::f64),
            static_cast<std::uint64_t>(owner));
  }
  const WideFloat total = ranks_.all_gather(purpose, {number}, signature)[0];
  ranks_.take_largest(forms);

  // Dividing first keeps the sum of finite gradients finite.
  scale_wide(all, WideFloat{1} / ranks_.count());
  const std::span<Parcel> dense = plan().arena.array<Parcel>(parcels_.size());
  std::size_t count = 0;
  for (std::size_t i = 0; i < forms.size(); ++i) {
    if (forms[i] == kRows) average_rows(parcels_[i]);
    if (forms[i] == kDense) dense[count++] = parcels_[i];
  }
  const InnerUpdates whole = updates_of(updates_, dense.first(count));
  densify(scope_of(whole));
  fill_absent(whole);
  for (std::size_t type = 0; type < buffers_.size(); ++type) {
    buffers_[type] = DenseBuffer(updates_, dense.first(count), kArithmetics[type], {});
    if (count > 0 && dense[0].owner != kEveryRank) {
      buffers_[type].sum_at_owners(ranks_);
    } else {
      buffers_[type].sum_everywhere(ranks_);
    }
  }
  for (const Parcel& parcel : dense.first(count)) parcel.leaf->rows = nullptr;
  return static_cast<double>(total / ranks_.count());
}

// The ranks' rows are put one after another, and then read as a gradient with repeated rows.
void Exchange::average_rows(const Parcel& parcel) const {
  Leaf& leaf = *parcel.leaf;
  const InnerUpdates one(updates_, std::span(&parcel.leaf, 1));
  const auto ranks = static_cast<std::size_t>(ranks_.count());
  const auto own = static_cast<std::size_t>(ranks_.own());
  const std::span<const std::size_t> named =
      leaf.is_absent() ? std::span<const std::size_t>() : leaf.rows->index;
  const std::span<std::size_t> rows = plan().arena.array<std::size_t>(ranks);
  rows[own] = named.size();
  ranks_.require_success(
      MPI_Allgather(MPI_IN_PLACE, 0, MPI_UINT64_T, rows.data(), 1, MPI_UINT64_T, ranks_.comm()));
  const Shape shape = leaf.shape->with(0, std::accumulate(rows.begin(), rows.end(), std::size_t{0}));
  void* const values = scratch_for_rows(plan(), leaf, shape);
  const std::span<std::size_t> index = plan().arena.array<std::size_t>(shape[0]);

  const std::span<int> counts = plan().arena.array<int>(ranks);
  const std::span<int> starts = plan().arena.array<int>(ranks);
  // `write` fills this rank's part of `all`, which has `width` items a row.
  const auto collect = [&](void* all, std::size_t width, DType dtype, MPI_Datatype type, auto write) {
    std::transform(rows.begin(), rows.end(), counts.begin(),
                   [&](std::size_t each) { return static_cast<int>(each * width); });
    std::exclusive_scan(counts.begin(), counts.end(), starts.begin(), 0);
    void* const part = static_cast<char*>(all) + static_cast<std::size_t>(starts[own]) * size_of(dtype);
    write(part);
    ranks_.require_success(
        parcel.owner == kEveryRank
            ? MPI_Allgatherv(MPI_IN_PLACE, 0, type, all, counts.data(), starts.data(), type, ranks_.comm())
            : MPI_Gatherv(parcel.owner == ranks_.own() ? MPI_IN_PLACE : part, counts[own], type, all,
                          counts.data(), starts.data(), type, parcel.owner, ranks_.comm()));
  };
  collect(index.data(), 1, DType::u64, MPI_UINT64_T,
          [&](void* part) { std::copy(named.begin(), named.end(), static_cast<std::size_t*>(part)); });
  collect(values, shape.with(0, 1).count(), leaf.arithmetic(), mpi_type(leaf.arithmetic()), [&](void* part) {
    if (!leaf.is_absent()) store_at(scope_of(one), [&](const Leaf&) { return part; });
  });
  const RowSparseView gradient{
      {index.data(), DType::u64, {index.size()}}, {values, leaf.arithmetic(), shape}, (*leaf.shape)[0]};
  const bool is_held = parcel.owner == kEveryRank || parcel.owner == ranks_.own();
  restart(scope_of(one), [&](std::size_t) {
    return is_held ? start_from(plan(), leaf, gradient, "gradient") : start_from_scratch(leaf, Form::absent);
  });
}

void Exchange::share_updates() {
  // For each leaf its owner tells the form, and how many rows were named, if any.
  const std::span<std::int64_t> facts = plan().arena.array<std::int64_t>(2 * parcels_.size());
  std::ranges::fill(facts, -1);
  for (std::size_t i = 0; i < parcels_.size(); ++i) {
    const auto [leaf, owner] = parcels_[i];
    if (owner != ranks_.own()) continue;
    facts[2 * i] = static_cast<std::int64_t>(leaf->group->form);
    if (leaf->rows != nullptr) facts[2 * i + 1] = static_cast<std::int64_t>(leaf->rows->index.size());
  }
  ranks_.all_gather(Purpose::updates);
  ranks_.take_largest(facts);

  const std::span<Parcel> dense = plan().arena.array<Parcel>(parcels_.size());
  const std::span<Parcel> others = plan().arena.array<Parcel>(parcels_.size());
  const std::span<Start> starts = plan().arena.array<Start>(parcels_.size());
  std::size_t dense_count = 0;
  std::size_t other_count = 0;
  for (std::size_t i = 0; i < parcels_.size(); ++i) {
    Leaf& leaf = *parcels_[i].leaf;
    const auto form = static_cast<Form>(facts[2 * i]);
    const std::int64_t rows = facts[2 * i + 1];
    rows >= 0 ? share_rows(parcels_[i], static_cast<std::size_t>(rows)) : void(leaf.rows = nullptr);
    if (form == Form::dense) {
      dense[dense_count++] = parcels_[i];
      continue;
    }
    others[other_count] = parcels_[i];
    starts[other_count++] = start_from_scratch(
        leaf, form, form == Form::rows ? scratch_for_rows(plan(), leaf, leaf.rows->shape) : nullptr);
  }
  for (std::size_t type = 0; type < buffers_.size(); ++type) {
    buffers_[type] = DenseBuffer(updates_, dense.first(dense_count), kArithmetics[type], buffers_[type]);
    buffers_[type].pack_own(ranks_);
  }
  const InnerUpdates rest = updates_of(updates_, others.first(other_count));
  for (std::size_t i = 0; i < other_count; ++i) {
    if (others[i].owner != ranks_.own() || starts[i].form != Form::rows) continue;
    store_at(scope_of(updates_of(rest, others.subspan(i, 1))),
             [&](const Leaf&) { return starts[i].cell.data; });
  }
  flush_stages(scope_of(rest));

  // A user's rule may have thrown in those sweeps.
  ranks_.all_gather(Purpose::updates);
  for (const DenseBuffer& buffer : buffers_) buffer.copy_from_owners(ranks_);
  for (std::size_t i = 0; i < other_count; ++i) {
    const auto [leaf, owner] = others[i];
    if (starts[i].form != Form::rows) continue;
    ranks_.require_success(MPI_Bcast(starts[i].cell.data, static_cast<int>(leaf->rows->shape.count()),
                                     mpi_type(leaf->arithmetic()), owner, ranks_.comm()));
  }
  restart(scope_of(rest), [&](std::size_t i) { return starts[i]; });
}

void Exchange::share_rows(const Parcel& parcel, std::size_t count) const {
  Leaf& leaf = *parcel.leaf;
  if (parcel.owner != ranks_.own())
    leaf.rows = make_rows(plan(), *leaf.shape, plan().arena.array<std::size_t>(count));
  ranks_.require_success(MPI_Bcast(const_cast<std::size_t*>(leaf.rows->index.data()), static_cast<int>(count),
                                   MPI_UINT64_T, parcel.owner, ranks_.comm()));
}

}  // namespace optx::detail
