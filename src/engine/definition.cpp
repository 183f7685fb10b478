#include "engine/definition.hpp"

#include <cmath>
#include <limits>
#include <optional>

#include "engine/sweep.hpp"
#include "support/fail.hpp"
#include "tree/swapped.hpp"

namespace optx::detail {
namespace {

void check_one(const Definition& definition, Updates& updates, ErasedState state) {
  const Scope& scope = updates.scope();
  if (definition.state_type != nullptr && state.type != definition.state_type &&
      state.type->id != definition.state_type->id) {
    fail(scope.where(), "expected a state of type {}, got {}; it comes from another transformation",
         definition.state_type->name, state.type->name);
  }
  if (definition.traits.needs_params) require_params(scope);
  for (const std::string& name : definition.traits.extra_args) {
    if (!scope.extra_args->contains(name))
      fail(scope.where(), "needs the extra argument '{}', and it was not passed", name);
  }
  state.type->visit(state.object, [&](std::string_view name, const Field& field) {
    if (const auto* mirrored = std::get_if<Mirrored>(&field)) bind_mirror(scope, *mirrored->tree, name);
    const auto* scalar = std::get_if<Scalar>(&field);
    if (definition.built_in && scalar != nullptr && scalar->dtype == DType::i64 && name == "count")
      require_count(updates, name, *static_cast<const std::int64_t*>(scalar->data));
  });
  if (definition.check) definition.check(updates, state);
}

// Runs one part of a call. If the transformation spans processes, it fails on all of them or on none.
void together(const Definition& definition, FunctionRef<void()> part) {
  if (!definition.agree) return part();
  try {
    part();
  } catch (const std::exception& refusal) {
    definition.agree(&refusal);
    throw;
  } catch (...) {
    const std::runtime_error refusal("an exception of an unknown type");
    definition.agree(&refusal);
    throw;
  }
  definition.agree(nullptr);
}

// `open` returns the updates. Since it checks the gradients, it too may refuse.
void check_and_update(const Definition& definition, FunctionRef<Updates*()> open, ErasedState state) {
  Updates* updates = nullptr;
  together(definition, [&] {
    updates = open();
    check(definition, *updates, state);
  });
  together(definition, [&] { definition.update(*updates, state); });
}

TreeView float_leaves(const TreeView& params) {
  return hide_leaves(params, [](const Path& path, const Node& leaf) {
    if (leaf.kind() == TreeKind::row_sparse)
      fail("init", "expected a dense parameter at {}, got a row-sparse one", path.quoted());
    const std::optional<LeafType> type = type_of(leaf.content());
    return type && is_float(type->dtype);
  });
}

}  // namespace

const Definition& require_defined(const DefinitionPtr& definition, std::string_view function,
                                  std::string_view argument) {
  if (!definition) Arguments(function).refuse(argument, "a transformation", "a default-constructed one");
  return *definition;
}

void walk(const Definition& definition, Updates& updates, ErasedState state,
          FunctionRef<void(const Definition&, Updates&, ErasedState)> visit, std::string_view label) {
  const Link link{updates.scope().link, definition.traits.name, label};
  InnerUpdates within(updates);
  within.scope().link = &link;
  visit(definition, within, state);
  if (!definition.links) return;
  definition.links(within, state,
                   [&](std::string_view name, const DefinitionPtr& inner, Updates& seen,
                       ErasedState its_state) { walk(*inner, seen, its_state, visit, name); });
}

void check(const Definition& definition, Updates& updates, ErasedState state) {
  walk(definition, updates, state, [](const Definition& each, Updates& seen, ErasedState its_state) {
    check_one(each, seen, its_state);
  });
}

double value_at(const Updates& updates, std::string_view argument, const ScalarOrSchedule& schedule,
                std::int64_t step) {
  const double value = schedule(step);
  if (!std::isfinite(value))
    fail(updates.scope().where(), "expected a finite {} at step {}, got {}", argument, step, value);
  return value;
}

void require_count(const Updates& updates, std::string_view name, std::int64_t count) {
  if (count < 0 || count == std::numeric_limits<std::int64_t>::max()) {
    fail(updates.scope().where(), "expected the state's {} in [0, 2^63 - 1), got {}", name, count);
  }
}

DefinitionPtr define(Traits traits, const StateType* state_type, std::function<State(const TreeView&)> init,
                     std::function<void(Updates&, ErasedState)> update) {
  // What a user's stage does is not known. One that reads the parameters may care where they end up.
  const bool alters = !traits.needs_params;
  auto run_own = [alters, update = std::move(update)](Updates& updates, ErasedState state) {
    const std::size_t first = updates.scope().plan.deferred.size();
    InnerUpdates own(updates);
    own.scope().first_own_deferred = first;
    own.scope().altered_outside = own.scope().altered_later;
    own.scope().altered_later |= alters;
    update(own, state);
    finish_moves(updates.scope(), first);
  };
  return std::make_shared<const Definition>(Definition{.traits = std::move(traits),
                                                       .state_type = state_type,
                                                       .init = std::move(init),
                                                       .update = std::move(run_own),
                                                       .built_in = false,
                                                       .effect = alters ? Effect::trims : Effect::none});
}

State init(const DefinitionPtr& definition, const TreeView& params) {
  State state;
  together(require_defined(definition, "init", "this"), [&] {
    const TreeView stepped = float_leaves(params);
    state = definition->init(stepped);
    open_ledgers(*definition, OpenPlan("init", stepped, &stepped).updates(), erase(state));
  });
  return state;
}

void apply(const DefinitionPtr& definition, Updates& updates, ErasedState state) {
  keep_for_update(updates.scope(), definition);  // Pending stages refer to it, and it may be a temporary.
  InnerUpdates inner(updates);
  inner.scope().first_own_deferred = SIZE_MAX;
  const auto open = [&] { return &inner; };
  check_and_update(require_defined(definition, updates.scope().plan.function, "this"), open, state);
}

Tree update(const DefinitionPtr& definition, const TreeView& grads, ErasedState state, const TreeView* params,
            const ExtraArgs& extra_args) {
  std::optional<OpenPlan> plan;
  const auto open = [&] { return &plan.emplace("update", grads, params, &extra_args).updates(); };
  check_and_update(require_defined(definition, "update", "this"), open, state);
  finish_deferred(plan->scope().plan);
  return finish_into_tree(plan->scope(), true);
}

void step(const DefinitionPtr& definition, const TreeRef& params, const TreeView& grads, ErasedState state,
          const ExtraArgs& extra_args) {
  std::optional<OpenPlan> plan;
  const auto open = [&] {
    require_not_swapped("step", state);
    return &plan.emplace("step", grads, &params, &extra_args).updates();
  };
  check_and_update(require_defined(definition, "step", "this"), open, state);
  finish_deferred(plan->scope().plan);
  finish_in_place(plan->scope());
}

}  // namespace optx::detail
