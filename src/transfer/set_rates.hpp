// The rates that were set through libtorch, as metadata of a file. A state without any adds nothing.
#pragma once

#include "optx/checkpoint.hpp"

namespace optx::detail {

Metadata saved_rates(std::string_view where, const StateView& state);

/// Reads a file's rates for a state, and refuses damaged ones.
class PendingRates {
 public:
  PendingRates() = default;
  PendingRates(std::string_view where, const Metadata& metadata, const StateRef& state);

  /// For when the rest of the state has been restored. It cannot fail.
  void write() const;

 private:
  std::vector<std::pair<StateLedger*, std::optional<SetRate>>> rates_;
};

}  // namespace optx::detail
