#include "engine/plan.hpp"

#include "engine/intake.hpp"
#include "optx/runtime.hpp"
#include "support/fail.hpp"
#include "tree/memory.hpp"

namespace optx {
namespace detail {
namespace {

// Several, since a stage or a callback may itself call optx.
thread_local std::vector<std::unique_ptr<Plan>> idle_plans;

Plan* take_plan() {
  active_isa();  // Refuses a bad OPTX_ISA now, before anything is written.
  if (idle_plans.empty()) {
    idle_plans.reserve(idle_plans.capacity() + 1);
    return new Plan;
  }
  Plan* plan = idle_plans.back().release();
  idle_plans.pop_back();
  return plan;
}

std::string trail(const Link& link) {
  const std::string label = link.label.empty() ? "" : fmt::format("[{}]", link.label);
  return (link.parent->parent != nullptr ? trail(*link.parent) + " > " : "") +
         std::string(link.parent->name) + label;
}

const ExtraArgs& no_extra_args() {
  static const ExtraArgs none;
  return none;
}

}  // namespace

std::string Plan::path_of(const Leaf& leaf) const { return quoted_path(paths(*structure).at(leaf.ordinal)); }

std::string Scope::where() const {
  if (link == nullptr) return std::string(plan.function);
  return fmt::format("{}: {}{}", plan.function, link->name,
                     link->parent != nullptr ? " in " + trail(*link) : "");
}

OpenPlan::OpenPlan(std::string_view function, const TreeView& grads, const TreeView* params,
                   const ExtraArgs* extra_args, std::string_view what)
    : plan_(take_plan()), scope_{*plan_, {}, extra_args != nullptr ? extra_args : &no_extra_args()} {
  plan_->function = function;
  plan_->structure = params != nullptr ? params : &grads;
  plan_->has_params = params != nullptr;
  take_in(*plan_, grads, what);
  const std::span<Leaf*> all = plan_->arena.array<Leaf*>(plan_->leaves.size());
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = &plan_->leaves[i];
  scope_.leaves = all;
}

void OpenPlan::GiveBack::operator()(Plan* plan) const {
  for (const auto& [object, destroy] : plan->destructors) destroy(object);
  plan->destructors.clear();
  plan->deferred.clear();
  plan->leaves.clear();
  plan->route.restart();
  plan->arena.reset();
  plan->spills.reset();
  idle_plans.emplace_back(plan);
}

void* allocate_for_update(Scope& scope, std::size_t bytes) { return scope.plan.arena.allocate(bytes); }

void destroy_after_update(Scope& scope, void* object, void (*destroy)(void*)) {
  scope.plan.destructors.emplace_back(object, destroy);
}

}  // namespace detail

void release_scratch() {
  detail::idle_plans.clear();
  detail::release_recycled();
}

}  // namespace optx
