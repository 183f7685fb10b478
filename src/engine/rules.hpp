// The rules that the engine itself knows, because it converts with them or merges them into the last sweep.
#pragma once

#include "engine/rule.hpp"

namespace optx::detail {

struct ScaleRule {
  static constexpr bool keeps_zero = true;
  double factor;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V update) const {
    return update * factor;
  }
};

/// Factors applied in turn: the two parts of one that the type computed in cannot hold, or consecutive
/// scalings, with the bits that they give apart.
struct ScalesRule {
  static constexpr bool keeps_zero = true;
  double factors[5] = {1, 1, 1, 1, 1};
  /// Those after this many are 1.
  std::size_t count = 0;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V update) const {
    update = update * factors[0] * factors[1];
    return count > 2 ? update * factors[2] * factors[3] * factors[4] : update;
  }
};

/// update + factor * other: weight decay, when the other is the parameter.
struct AddScaledRule {
  double factor;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V update, V other) const {
    return fma(V(factor), other, update);
  }
};

/// The change that takes a parameter of this dtype to a stochastic rounding of its updated value.
struct RoundRule {
  DType dtype;

  template <class V>
  OPTX_HOST_DEVICE V operator()(typename V::Rng rng, V update, V param) const {
    return where(update == 0.0, update, rng.round(param + update, dtype) - param);
  }
};

/// Adds the update to the parameter, after the stages that most compositions end with.
struct ApplyRule {
  bool decays;
  bool scales;
  bool rounds;
  AddScaledRule decay;
  ScalesRule earlier;
  ScaleRule scale;
  RoundRule round;

  template <class V>
  OPTX_HOST_DEVICE void operator()(typename V::Rng rng, V update, V& param) const {
    if (decays) update = decay(update, param);
    if (earlier.count > 0) update = earlier(update);
    if (scales) update = scale(update);
    if (rounds) update = round(rng, update, param);
    // An infinite parameter, as in a mask, stays. A decay or a rounding of it has made the update NaN.
    param = where(update == 0.0 || abs(param) == __builtin_inf(), param, param + update);
  }
};

/// Restarts a master weight from its parameter if something else has moved that.
struct RefreshRule {
  /// Of the parameter's dtype: its values are at most epsilon |value| + smallest apart.
  double epsilon;
  double smallest;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V update, V param, V& master) const {
    const auto only_rounded = abs(master - param) <= fma(abs(param), V(epsilon), V(smallest));
    master = where(only_rounded, master, param);
    return update;
  }
};

/// Adds the update to a master weight, and emits what takes the parameter there.
struct MasterWeightRule {
  RefreshRule refresh;
  /// False if an earlier stage has done that.
  bool refreshes;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V update, V param, V& master) const {
    if (refreshes) refresh(update, param, master);
    master += update;
    return where(update == 0.0, update, master - param);
  }
};

/// How a half-typed parameter and its correction, the rest of its value, are stored.
struct CorrectionFormat {
  DType param;
  /// i8 or i16.
  DType correction;
};

/// Replaces the update with the master weight that a parameter and its correction make.
struct CorrectedRule {
  static constexpr bool takes_integers = true;
  CorrectionFormat format;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V, V param, V correction) const {
    return join_correction(param, correction, format);
  }
};

/// As MasterWeightRule, for that master weight.
struct CorrectionRule {
  static constexpr bool takes_integers = true;
  CorrectionFormat format;

  template <class V>
  OPTX_HOST_DEVICE V operator()(typename V::Rng rng, V update, V param, V& correction) const {
    const V master = join_correction(param, correction, format) + update;
    const auto [nearest, rest] = split_correction(master, rng, format);
    const auto moves = update != 0.0 && abs(master) < __builtin_inf();
    correction = where(moves, rest, correction);
    return where(moves, nearest - param, update);
  }
};

struct ZeroRule {
  static constexpr bool keeps_zero = true;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V) const {
    return 0.0;
  }
};

/// Replaces the update with random numbers.
struct DrawRule {
  bool normal;

  template <class V>
  OPTX_HOST_DEVICE V operator()(typename V::Rng rng, V) const {
    return normal ? rng.normal() : rng.uniform();
  }
};

/// Replaces the update with the operand.
struct LoadRule {
  template <class V>
  OPTX_HOST_DEVICE V operator()(V, V source) const {
    return source;
  }
};

/// Copies the update into the operand.
struct StoreRule {
  template <class V>
  OPTX_HOST_DEVICE V operator()(V update, V& target) const {
    return target = update;
  }
};

}  // namespace optx::detail
