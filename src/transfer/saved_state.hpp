// A state in a checkpoint or in one of libtorch's archives, and restoring it by the names of its arrays.
#pragma once

#include <string>
#include <vector>

#include "transfer/plan.hpp"

namespace optx::detail {

/// The arrays of a file's state, by name. It borrows their values and the metadata.
class SavedState {
 public:
  SavedState(std::string_view where, const Metadata& file_metadata, std::vector<Source> stored);
  explicit SavedState(const Archive& archive);
  SavedState(const SavedState&) = delete;

  /// Null if the file lacks the array.
  Source* find(std::string_view name);

  const Metadata& metadata;
  /// Sorted by name, with those that the metadata names as zeros.
  std::vector<Source> arrays;

 private:
  const Metadata zeros_;
  const Metadata built_;
};

/// Refuses an array of another shape or dtype. Returns the tensors that the file should have and lacks. The
/// arrays that it leaves untaken are those that the state should have and lacks.
StateTensors plan_restore(Transfer& transfer, SavedState& saved);

/// True for the same shape, and the same dtype or a change to or from 8 bits. A state's `field` of squares
/// may also go from f16, in which older files have them, to bf16.
bool is_restorable(const LeafType& saved, const TensorView& memory, const PartField* field);
void require_restorable(std::string_view where, std::string_view name, const LeafType& saved,
                        const TensorView& memory, const PartField* field = nullptr);

}  // namespace optx::detail
