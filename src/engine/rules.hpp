// The rules that the engine itself knows, because it converts with them or merges them into the last sweep.
#pragma once

#include "engine/rule.hpp"

namespace optx::detail {

struct ScaleRule : BuiltinRule {
  static constexpr bool keeps_zero = true;
  double factor;

  template <class V>
  V operator()(V update) const {
    return update * factor;
  }
};

/// Factors applied in turn: the parts of one that the type computed in cannot hold, or consecutive scalings,
/// with the bits that they give apart.
struct ScalesRule : BuiltinRule {
  static constexpr bool keeps_zero = true;
  double factors[3] = {1, 1, 1};

  template <class V>
  V operator()(V update) const {
    for (const double factor : factors) update *= factor;
    return update;
  }
};

/// update + factor * other: weight decay, when the other is the parameter.
struct AddScaledRule : BuiltinRule {
  double factor;

  template <class V>
  V operator()(V update, V other) const {
    return fma(V(factor), other, update);
  }
};

/// The change that takes a parameter of this dtype to a stochastic rounding of its updated value.
struct RoundRule : BuiltinRule {
  DType dtype;

  template <class V>
  V operator()(typename V::Dice dice, V update, V param) const {
    return where(update == 0.0, update, dice.round(param + update, dtype) - param);
  }
};

/// Adds the update to the parameter, after the stages that most compositions end with.
struct ApplyRule : BuiltinRule {
  const static unsigned kDecays = 1, kScales = 2, kRounds = 4;
  unsigned merged;
  AddScaledRule decay;
  ScaleRule scale;
  RoundRule round;

  template <class V>
  void operator()(typename V::Dice dice, V update, V& param) const {
    if ((merged & kDecays) != 0) update = decay(update, param);
    if ((merged & kScales) != 0) update = scale(update);
    if ((merged & kRounds) != 0) update = round(dice, update, param);
    param = where(update == 0.0, param, param + update);
  }
};

/// Restarts a master weight from its parameter if something else has moved that.
struct RefreshRule : BuiltinRule {
  /// Of the parameter's dtype: its values are at most epsilon |value| + smallest apart.
  double epsilon;
  double smallest;

  template <class V>
  V operator()(V update, V param, V& master) const {
    const auto only_rounded = abs(master - param) <= fma(abs(param), V(epsilon), V(smallest));
    master = where(only_rounded, master, param);
    return update;
  }
};

struct ZeroRule : BuiltinRule {
  static constexpr bool keeps_zero = true;

  template <class V>
  V operator()(V) const {
    return 0.0;
  }
};

/// Replaces the update with the operand.
struct LoadRule : BuiltinRule {
  template <class V>
  V operator()(V, V source) const {
    return source;
  }
};

/// Copies the update into the operand.
struct StoreRule : BuiltinRule {
  template <class V>
  V operator()(V update, V& target) const {
    return target = update;
  }
};

}  // namespace optx::detail
