// What restoring a state takes besides copying its tensors, for checkpoints and libtorch's archives alike.
#pragma once

#include <functional>
#include <set>

#include "optx/checkpoint.hpp"
#include "transfer/flat_state.hpp"

namespace optx::detail {

/// A state in a file, of any format.
struct SavedState {
  std::string_view where;
  const Metadata& metadata;
  /// Of its tensors.
  std::set<std::string_view> names;
  std::function<Tensor(std::string_view name)> load;
};

/// The steps that a file says a leaf has missed. Format 1 says nothing, so its leaves share one count.
std::int64_t read_missed_steps(std::string_view where, std::string_view name, const Tensor& stored);

/// A ledger while its state is being overwritten.
struct PendingLedger {
  LeafAges ages;
  /// For the leaves whose state the file has.
  std::unordered_map<PathHash, std::int64_t> missed{};
  /// A copy that covers its state's leaves, made while an allocation may still fail.
  StateLedger covered{};
};

std::map<const StatePart*, PendingLedger> pending_ledgers(const FlatState& state);

/// For a tensor that the file lacks: its leaf keeps the age that it has, which in a fresh state is none.
void keep_own_count(std::map<const StatePart*, PendingLedger>& ledgers, const StateTensor& tensor);

/// Where the injected hyperparameters that are not scheduled lie, with what they are now.
std::vector<std::pair<double*, ChangedHyperparam>> constant_hyperparams(const FlatState& state);

/// True for the same shape, and the same dtype or a change to or from 8 bits. A state's `field` of squares
/// may also go from f16, in which older files have them, to bf16.
bool is_restorable(const LeafType& saved, const TensorView& memory, const PartField* field);

/// True for a copy of the parameters that is to start from them.
bool starts_from_params(const StateTensor& tensor);

/// Makes its checks and changes nothing. The caller then copies `tensors()` from the file, and calls
/// `finish`.
class StateRestore {
 public:
  StateRestore(const StateRef& state, const SavedState& saved);

  /// Those that the file must have, with these dtypes and shapes.
  const std::vector<const StateTensor*>& tensors() const { return tensors_; }
  /// True for a further tensor of the file that has been read here.
  bool has_read(std::string_view name) const { return read_.contains(name); }

  /// `params` are those that have just been restored. It allocates nothing.
  std::vector<ChangedHyperparam> finish(const std::unordered_map<PathHash, TensorView>& params,
                                        bool keep_hyperparams);

 private:
  void read_free_trees(const SavedState& saved);
  void read_ledgers(const SavedState& saved);

  FlatState flat_;
  std::vector<const StateTensor*> tensors_;
  std::set<std::string_view> read_;
  std::vector<const StateTensor*> missing_;
  /// Those that the file names as zeros, or that came after its format.
  std::vector<const StateTensor*> zeros_;
  std::map<Tree*, Tree> free_trees_;
  std::map<const StatePart*, PendingLedger> ledgers_;
  std::vector<std::pair<double*, ChangedHyperparam>> constants_;
  std::vector<ChangedHyperparam> changed_;
};

}  // namespace optx::detail
