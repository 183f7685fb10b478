// Dense leaves laid end to end, so that small ones travel together.
#pragma once

#include <span>

#include "engine/record/plan.hpp"
#include "mpi/ranks.hpp"

namespace optx::detail {

/// Values in one message: many enough to hide its latency, and few enough to stay in the cache.
inline constexpr std::size_t kBucketBytes = std::size_t{1} << 20;

inline MPI_Datatype mpi_type(DType arithmetic) { return arithmetic == DType::f64 ? MPI_DOUBLE : MPI_FLOAT; }

/// A leaf with the rank that it goes to or comes from, or kEveryRank.
struct Parcel {
  Leaf* leaf;
  int owner;

  friend bool operator==(const Parcel&, const Parcel&) = default;
};

/// The leaves of these parcels, which must be among those of `updates`.
InnerUpdates updates_of(const Updates& updates, std::span<const Parcel> parcels);

/// Scratch for the leaves that are computed in one type, grouped by owner. It lasts as long as the plan.
class DenseBuffer {
 public:
  DenseBuffer() = default;
  /// Takes those of `parcels` that have the type `arithmetic`, and the memory of `earlier` if it has the
  /// same.
  DenseBuffer(const Updates& updates, std::span<const Parcel> parcels, DType arithmetic,
              const DenseBuffer& earlier);

  /// Replaces each leaf by its sum over the ranks.
  void sum_everywhere(const Ranks& ranks) const;
  /// sum_everywhere, but only a leaf's owner may read the result.
  void sum_at_owners(const Ranks& ranks) const;

  /// Runs what is pending on this rank's leaves into the buffer.
  void pack_own(const Ranks& ranks) const;
  /// After that, replaces each leaf by its owner's.
  void copy_from_owners(const Ranks& ranks) const;

 private:
  std::size_t bytes_of(const Parcel& parcel) const {
    return parcel.leaf->shape->count() * size_of(arithmetic_);
  }
  /// Runs what is pending on the parcels from `first` up to `last` into the buffer.
  void pack(std::size_t first, std::size_t last) const;
  /// Calls `start(owner, values, count, request)` for each bucket, and waits for the requests.
  void transfer(const Ranks& ranks, FunctionRef<int(int, void*, int, MPI_Request*)> start) const;

  const Updates* updates_ = nullptr;
  DType arithmetic_ = DType::f32;
  std::span<Parcel> parcels_;
  /// Where each parcel starts, and then where the last ends.
  std::span<char*> starts_;
};

}  // namespace optx::detail
