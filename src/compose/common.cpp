#include "compose/common.hpp"

#include <algorithm>
#include <cmath>

#include "compose/definition.hpp"
#include "support/fail.hpp"
#include "tensor/elements.hpp"

namespace optx::detail {

Tree state_copy(const TreeView& params, std::optional<DType> dtype) {
  return map(params, [&](const std::string&, const TensorView& param) -> Tree {
    return Tensor(param, dtype.value_or(arithmetic_dtype(param.dtype())));
  });
}

Tree state_shaped(const TreeView& params, FunctionRef<Shape(const Shape&)> shape_of,
                  std::optional<DType> dtype) {
  return map(params, [&](const std::string&, const TensorView& param) -> Tree {
    return state_zeros(params, dtype.value_or(arithmetic_dtype(param.dtype())), shape_of(param.shape()),
                       param.device());
  });
}

Tree state_scalars(const TreeView& params, DType dtype) {
  return map(params, [&](const std::string&, const TensorView&) -> Tree { return Tensor::zeros(dtype, {}); });
}

void clear_absent_leaves(const Updates& updates, const Tree& state) {
  const Column column = bind_any_shape(scope_of(updates), state);
  for (const Leaf* leaf : scope_of(updates).leaves) {
    if (leaf->is_absent() && column[*leaf] != nullptr) fill_with_zeros(*column[*leaf]);
  }
}

std::size_t choice_of(const Arguments& arguments, std::string_view name, std::string_view value,
                      std::initializer_list<std::string_view> choices) {
  const auto* found = std::find(choices.begin(), choices.end(), value);
  if (found != choices.end()) return static_cast<std::size_t>(found - choices.begin());
  std::string listed;
  for (const std::string_view choice : choices)
    listed += fmt::format("{}'{}'", listed.empty() ? "" : ", ", choice);
  arguments.refuse(name, "one of " + listed, fmt::format("'{}'", value));
}

void require_rate(const Arguments& arguments, std::string_view name, const ScalarOrSchedule& rate) {
  arguments.schedule(name, rate).non_negative(name, rate.constant().value_or(0));
}

double value_within(const Updates& updates, std::string_view argument, const ScalarOrSchedule& schedule,
                    std::int64_t step, double low, double high) {
  const double value = value_at(updates, argument, schedule, step);
  if (value < low || value > high)
    fail(scope_of(updates).where(), "expected {} in [{}, {}] at step {}, got {}", argument, low, high, step,
         value);
  return value;
}

std::string describe_decay(const ScalarOrSchedule& weight_decay) {
  const std::optional<double> constant = weight_decay.constant();
  if (!constant) return "scheduled";
  return *constant == 0 ? "" : fmt::format("{}", *constant);
}

namespace {

/// Says in any error which stage asked.
template <class Get>
decltype(auto) asked_by_stage(const Updates& updates, Get get) {
  try {
    return get(updates.extra_args());
  } catch (const Error& error) {
    fail(scope_of(updates).where(), "{}", error.what());
  }
}

}  // namespace

double number_argument(const Updates& updates, std::string_view name) {
  return asked_by_stage(updates, [&](const ExtraArgs& given) { return given.number(name); });
}

const TreeView& tree_argument(const Updates& updates, std::string_view name) {
  return asked_by_stage(updates, [&](const ExtraArgs& given) -> const TreeView& {
    const std::string what = fmt::format("the extra argument '{}'", name);
    const OpenPlan fits(what, given.tree(name), scope_of(updates).plan.structure);
    return given.tree(name);
  });
}

const ValueAndGrad& callback_argument(const Updates& updates, std::string_view name) {
  return asked_by_stage(updates, [&](const ExtraArgs& given) -> const ValueAndGrad& {
    if (!given.callback(name)) throw Error(fmt::format("expected a function as {}, got an empty one", name));
    return given.callback(name);
  });
}

double finite_argument(const Updates& updates, std::string_view name) {
  const double value = number_argument(updates, name);
  if (!std::isfinite(value))
    fail(scope_of(updates).where(), "expected the extra argument '{}' to be finite, got {}", name, value);
  return value;
}

}  // namespace optx::detail
