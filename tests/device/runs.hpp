// Runs on any device, and comparisons of one with the CPU's.
#pragma once

#include <cmath>

#include "device.hpp"
#include "state/state_fields.hpp"
#include "support/catch.hpp"
#include "support/transformations.hpp"
#include "support/values.hpp"

namespace optx::test {

struct DeviceRun {
  DeviceRun(const GradientTransformation& transformation, const TreeView& start, Device where)
      : tx(transformation), device(where), params(to(start, device)), state(tx.init(params)) {}

  /// The gradients are on the run's device.
  void step(const TreeView& grads) {
    tx.step(params, grads, state, sample_extra_args(params, grads, steps++));
  }

  DeviceRun on(Device other) const {
    DeviceRun moved = *this;
    moved.device = other;
    moved.params = to(params, other);
    moved.state = to(std::move(moved.state), other);
    return moved;
  }

  GradientTransformation tx;
  Device device;
  Tree params;
  State state;
  int steps = 0;
};

inline bool identical_bits(const DeviceRun& a, const DeviceRun& b) {
  return identical_bits(on_cpu(a.params), on_cpu(b.params)) &&
         identical_bits(on_cpu(a.state), on_cpu(b.state));
}

/// Sums differ in their last bits between devices, and so do the results that they scale. A narrow type may
/// then round to its next value.
inline double allowance(DType dtype) {
  return is_quantized(dtype) ? 0x1p-3 : dtype == DType::bf16 ? 0x1p-7 : dtype == DType::f16 ? 0x1p-10 : 0;
}

/// Each value may differ by `rtol` of its leaf's largest, and by one rounding of its own.
inline void check_close(const TreeView& got, const TreeView& expected, double rtol) {
  const std::vector<NamedLeaf> own = leaves(got);
  const std::vector<NamedLeaf> wanted = leaves(expected);
  REQUIRE(own.size() == wanted.size());
  for (std::size_t i = 0; i < own.size(); ++i) {
    CAPTURE(own[i].path);
    REQUIRE(own[i].leaf.kind() == wanted[i].leaf.kind());
    if (own[i].leaf.kind() != TreeKind::tensor) continue;
    const DType dtype = wanted[i].leaf.tensor().dtype();
    REQUIRE(own[i].leaf.tensor().dtype() == dtype);
    const Values a = own[i].leaf.tensor().to_vector();
    const Values b = wanted[i].leaf.tensor().to_vector();
    REQUIRE(a.size() == b.size());
    double largest = 0;
    for (const double value : b)
      largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
    for (std::size_t at = 0; at < a.size(); ++at) {
      const double room = rtol * largest + allowance(dtype) * std::max(std::abs(a[at]), std::abs(b[at]));
      if (a[at] == b[at] || std::abs(a[at] - b[at]) <= room) continue;
      FAIL_CHECK("value " << at << " is " << a[at] << ", expected " << b[at]);
      break;
    }
  }
}

inline void check_close(const DeviceRun& run, const DeviceRun& on_the_cpu, double rtol) {
  check_close(on_cpu(run.params), on_the_cpu.params, rtol);
  const State fetched = on_cpu(run.state);
  std::vector<TreeView> expected;
  detail::for_each_array(erased_state(StateView(on_the_cpu.state)), [&](const detail::StateArray& array) {
    expected.push_back(detail::tree_of(array.field));
  });
  std::size_t next = 0;
  detail::for_each_array(erased_state(StateView(fetched)), [&](const detail::StateArray& array) {
    CAPTURE(array.path);
    check_close(detail::tree_of(array.field), expected.at(next++), rtol);
  });
}

}  // namespace optx::test
