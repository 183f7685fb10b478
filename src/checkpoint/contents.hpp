// What a checkpoint holds.
#pragma once

#include "io/safetensors/flatten.hpp"
#include "transfer/flat_state.hpp"

namespace optx::detail {

/// The leaves are "params/PATH", then "state/FIELDS/PATH", then "extra/PATH". Of the reserved keys,
/// `metadata` may have a manager's marks.
FileContents checkpoint_contents(std::string_view where, const TreeView& params, const StateView& state,
                                 const TreeView& extra, const Metadata& metadata,
                                 Savers savers = Savers::one_process);

}  // namespace optx::detail
