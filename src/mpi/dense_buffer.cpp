#include "mpi/dense_buffer.hpp"

#include <algorithm>

#include "engine/record/intake.hpp"
#include "engine/record/sweep.hpp"

namespace optx::detail {

InnerUpdates updates_of(const Updates& updates, std::span<const Parcel> parcels) {
  const std::span<Leaf*> leaves = scope_of(updates).plan.arena.array<Leaf*>(parcels.size());
  std::ranges::transform(parcels, leaves.begin(), &Parcel::leaf);
  return {updates, leaves};
}

DenseBuffer::DenseBuffer(const Updates& updates, std::span<const Parcel> parcels, DType arithmetic,
                         const DenseBuffer& earlier)
    : updates_(&updates),
      arithmetic_(arithmetic),
      parcels_(scope_of(updates).plan.arena.array<Parcel>(parcels.size())) {
  Plan& plan = scope_of(updates).plan;
  parcels_ = {parcels_.begin(),
              std::copy_if(parcels.begin(), parcels.end(), parcels_.begin(),
                           [&](const Parcel& parcel) { return parcel.leaf->arithmetic() == arithmetic; })};
  if (parcels_.empty()) return;
  std::sort(parcels_.begin(), parcels_.end(), [](const Parcel& a, const Parcel& b) {
    return std::pair(a.owner, a.leaf->ordinal) < std::pair(b.owner, b.leaf->ordinal);
  });
  if (std::equal(parcels_.begin(), parcels_.end(), earlier.parcels_.begin(), earlier.parcels_.end())) {
    starts_ = earlier.starts_;
    return;
  }
  std::size_t bytes = 0;
  for (const Parcel& parcel : parcels_) bytes += bytes_of(parcel);
  starts_ = plan.arena.array<char*>(parcels_.size() + 1);
  starts_[0] = static_cast<char*>(plan.scratch(bytes));
  for (std::size_t i = 0; i < parcels_.size(); ++i) starts_[i + 1] = starts_[i] + bytes_of(parcels_[i]);
}

void DenseBuffer::pack(std::size_t first, std::size_t last) const {
  if (first == last) return;
  char* const* start = &starts_[first];
  store_at(scope_of(updates_of(*updates_, parcels_.subspan(first, last - first))),
           [&](const Leaf&) { return *start++; });
}

// Each bucket is sent as soon as it is packed, while it is still in the cache.
void DenseBuffer::sum_everywhere(const Ranks& ranks) const {
  const auto bytes_between = [](const char* from, const char* to) {
    return static_cast<std::size_t>(to - from);
  };
  for (std::size_t first = 0, last = 0; first < parcels_.size(); first = last) {
    while (last < parcels_.size() && bytes_between(starts_[first], starts_[last]) < kBucketBytes) ++last;
    pack(first, last);
    for (char* next = starts_[first]; next < starts_[last];) {
      const std::size_t left = bytes_between(next, starts_[last]);
      const std::size_t bytes = left < 2 * kBucketBytes ? left : kBucketBytes;
      ranks.require_success(MPI_Allreduce(MPI_IN_PLACE, next, static_cast<int>(bytes / size_of(arithmetic_)),
                                          mpi_type(arithmetic_), MPI_SUM, ranks.comm()));
      next += bytes;
    }
  }
}

// One bucket of every owner is under way at a time, so that all ranks are busy.
void DenseBuffer::transfer(const Ranks& ranks, FunctionRef<int(int, void*, int, MPI_Request*)> start) const {
  const std::span<MPI_Request> requests =
      scope_of(*updates_).plan.arena.array<MPI_Request>(static_cast<std::size_t>(ranks.count()));
  for (std::size_t done = 0;; done += kBucketBytes) {
    int started = 0;
    for (auto first = parcels_.begin(), last = first; first != parcels_.end(); first = last) {
      last = std::partition_point(first, parcels_.end(),
                                  [&](const Parcel& each) { return each.owner == first->owner; });
      char* const values = starts_[first - parcels_.begin()];
      const auto bytes = static_cast<std::size_t>(starts_[last - parcels_.begin()] - values);
      if (bytes <= done) continue;
      const auto count = static_cast<int>(std::min(bytes - done, kBucketBytes) / size_of(arithmetic_));
      ranks.require_success(start(first->owner, values + done, count, &requests[started++]));
    }
    if (started == 0) return;
    ranks.require_success(MPI_Waitall(started, requests.data(), MPI_STATUSES_IGNORE));
  }
}

void DenseBuffer::sum_at_owners(const Ranks& ranks) const {
  pack(0, parcels_.size());
  transfer(ranks, [&](int owner, void* values, int count, MPI_Request* request) {
    const bool receives = owner == ranks.own();
    return MPI_Ireduce(receives ? MPI_IN_PLACE : values, receives ? values : nullptr, count,
                       mpi_type(arithmetic_), MPI_SUM, owner, ranks.comm(), request);
  });
}

void DenseBuffer::pack_own(const Ranks& ranks) const {
  // clang 14 cannot compile std::ranges::equal_range.
  const auto first_of = [&](int owner) {
    return static_cast<std::size_t>(std::ranges::lower_bound(parcels_, owner, {}, &Parcel::owner) -
                                    parcels_.begin());
  };
  pack(first_of(ranks.own()), first_of(ranks.own() + 1));
}

void DenseBuffer::copy_from_owners(const Ranks& ranks) const {
  transfer(ranks, [&](int owner, void* values, int count, MPI_Request* request) {
    return MPI_Ibcast(values, count, mpi_type(arithmetic_), owner, ranks.comm(), request);
  });
  restart(scope_of(updates_of(*updates_, parcels_)),
          [&](std::size_t i) { return start_from_scratch(*parcels_[i].leaf, Form::dense, starts_[i]); });
}

}  // namespace optx::detail
