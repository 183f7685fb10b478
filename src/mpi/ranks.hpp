// The ranks of a communicator, and how they stay in step when one of them fails.
#pragma once

#include <mpi.h>

#include <cstdint>
#include <exception>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "optx/detail/function_ref.hpp"
#include "optx/sums.hpp"
#include "optx/tree_view.hpp"

namespace optx::detail {

/// What the ranks are doing when they make an all-gather.
enum class Purpose : std::uint8_t { verdict, comparison, value, weights, gradients, callback, sums, updates };

/// Ranks make the same small all-gather before each transfer. So a rank that fails joins
/// whichever one the others reach next, and all throw the same Error.
class Ranks {
 public:
  /// `function` starts the messages of errors, and must be a literal.
  Ranks(std::string_view function, MPI_Comm comm);

  MPI_Comm comm() const { return comm_; }
  int own() const { return own_; }
  int count() const { return count_; }
  std::string_view function() const { return function_; }

  /// Returns the totals of the ranks' `sums`, added in the order of the ranks. It is an error if a rank has
  /// failed, or comes for another purpose or with another `signature`.
  Sums all_gather(Purpose purpose, const Sums& sums = {}, std::uint64_t signature = 0) const;

  /// Whether all ranks passed the same digest.
  bool have_same(Purpose purpose, std::uint64_t digest) const;

  /// As Peers::check_errors. It returns if this rank's refusal is to be thrown again as it is: one that the
  /// others already know of, or a user's own exception.
  void check_errors(const std::exception* refusal) const;

  /// Runs `part`, and throws on all ranks if it throws on any.
  void run_collectively(FunctionRef<void()> part) const;

  /// Refuses, on all ranks, lists that differ from rank 0's. A line reads like "'bias' as f32[3]".
  /// `advice` ends the message.
  void require_same(const std::vector<std::string>& lines, std::string_view advice = {}) const;

  /// Replaces each number by its largest value on any rank.
  void take_largest(std::span<std::int64_t> numbers) const;

  /// The lines that `root` passes.
  std::vector<std::string> lines_of(int root, const std::vector<std::string>& lines) const;

  /// For the result of an MPI function, under an error handler that returns.
  void require_success(int code) const;

 private:
  struct GatherRecord;

  std::string text_of(int root, std::string text) const;
  const std::vector<GatherRecord>& gather(const GatherRecord& own, const char* refusal) const;

  std::string_view function_;
  MPI_Comm comm_;
  int own_ = 0;
  int count_ = 1;
};

/// A line for require_same for each leaf that is not absent.
std::vector<std::string> list_leaves(const TreeView& tree);

}  // namespace optx::detail
