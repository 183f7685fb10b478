// Running sums and averages of the updates.
#pragma once

#include <cstdint>
#include <optional>

#include "optx/transformation.hpp"

namespace optx {

struct TraceOptions {
  bool nesterov = false;                     ///< Emits g + decay trace, a step ahead.
  std::optional<DType> accumulator_dtype{};  ///< Storage type of the trace.
  OPTX_FIELDS(nesterov, accumulator_dtype)
};

struct TraceState {
  Tree trace{};
  StateLedger ledger{};
  OPTX_STATE(TraceState, holds::mean(trace))
};

/// Momentum (Polyak 1964; Sutskever et al. 2013): u = trace = g + decay trace, with decay in [0, 1].
Transformation<TraceState> trace(double decay, const TraceOptions& options = {});

struct EmaOptions {
  bool debias = true;                        ///< Divides by 1 - decay^count, which undoes the start from 0.
  std::optional<DType> accumulator_dtype{};  ///< Storage type of the average.
  OPTX_FIELDS(debias, accumulator_dtype)
};

struct EmaState {
  std::int64_t count = 0;
  Tree ema{};
  StateLedger ledger{};
  OPTX_STATE(EmaState, holds::step_count(count), holds::mean(ema))
};

/// An exponential moving average of the updates: u = ema = decay ema + (1 - decay) g.
Transformation<EmaState> ema(double decay, const EmaOptions& options = {});

}  // namespace optx
