// Users' transformations, about which the engine knows only what they declare and what their `init` shows.
#include "compose/users.hpp"

#include <algorithm>
#include <mutex>
#include <set>

#include "state/state_parts.hpp"

namespace optx::detail {
namespace {

/// A call of `init` from within a user's own.
struct InnerInit {
  DefinitionPtr definition;
  /// Its address stays if it is kept as a State.
  ErasedState state;
  PathHash leaves;
};

thread_local std::vector<InnerInit>* inner_inits = nullptr;

PathHash fingerprint_of(const TreeView& params) {
  PathHash sum = 0;
  for_each_tensor(params, [&](const Path& path, const TensorView&) { sum += path.hash; });
  return sum;
}

/// Calls `visit(state)` for a state and, unless that returns true, for those inside it.
void for_each_part(ErasedState state, FunctionRef<bool(ErasedState)> visit) {
  if (visit(state)) return;
  state.type->visit(state.object, [&](std::string_view, const Field& field) {
    if (const auto* inner = std::get_if<ErasedState>(&field)) for_each_part(*inner, visit);
  });
}

std::pair<const void*, std::string_view> place_of(ErasedState state) {
  return {state.object, state.type->name};
}

/// The inner transformations whose states a user's `init` put into its own.
class HeldTransformations {
 public:
  State run_init(const std::function<State(const TreeView&)>& init, const TreeView& params) {
    std::vector<InnerInit> calls;
    State state = [&] {
      const InnerInits noted(&calls);
      return init(params);
    }();
    if (calls.empty()) return state;
    // One that was given other leaves cannot be applied to this one's updates.
    std::erase_if(calls,
                  [own = fingerprint_of(params)](const InnerInit& call) { return call.leaves != own; });
    std::set<std::pair<const void*, std::string_view>> places;
    for_each_part(erase(state), [&](ErasedState part) { return places.insert(place_of(part)), false; });
    auto parts = std::make_shared<std::vector<InnerInit>>();
    for_each_part(erase(state), [&](ErasedState part) {
      // A state that has been moved into a field of its own type is known by that type alone.
      const auto call = std::ranges::find_if(calls, [&](const InnerInit& each) {
        return each.state.type->id == part.type->id &&
               (each.state.object == part.object || !places.contains(place_of(each.state)));
      });
      if (call == calls.end()) return parts->emplace_back(), false;
      parts->push_back(*call);
      calls.erase(call);
      return true;
    });
    const std::lock_guard lock(mutex_);
    parts_ = std::move(parts);
    return state;
  }

  void visit(Updates& updates, ErasedState state, LinkVisitor visit_link) const {
    std::unique_lock lock(mutex_);
    const auto parts = parts_;
    lock.unlock();
    if (!parts) return;
    for_each_part(state, [&, next = parts->begin()](ErasedState part) mutable {
      if (next == parts->end()) return true;
      const InnerInit& held = *next++;
      if (held.definition && held.state.type->id == part.type->id)
        visit_link({}, held.definition, updates, part);
      return held.definition != nullptr;
    });
  }

 private:
  /// Has the calls of `init` noted in a list while it lives.
  struct InnerInits {
    explicit InnerInits(std::vector<InnerInit>* calls) : outer(std::exchange(inner_inits, calls)) {}
    InnerInits(const InnerInits&) = delete;
    ~InnerInits() { inner_inits = outer; }

    std::vector<InnerInit>* outer;
  };

  mutable std::mutex mutex_;
  /// In the order of for_each_part. One without a definition is no inner state itself.
  std::shared_ptr<const std::vector<InnerInit>> parts_;
};

void put_back_tree(const Tree& copy, Tree& tree) {
  bool is_alike = true;
  const auto difference = zip_leaves(Node(copy), Node(tree), [&](const Path&, const Node& a, const Node& b) {
    const auto x = type_of(a.content());
    const auto y = type_of(b.content());
    is_alike = is_alike && a.kind() == b.kind() && a.kind() != TreeKind::row_sparse &&
               (!x || (x->dtype == y->dtype && x->shape == y->shape));
  });
  if (difference || !is_alike) {
    tree = copy;
  } else {
    TreeRef(tree).copy_from(copy);
  }
}

}  // namespace

void note_init(const DefinitionPtr& definition, State& state, PathHash leaves) {
  if (inner_inits != nullptr) inner_inits->push_back({definition, erase(state), leaves});
}

void put_back(ErasedState copy, ErasedState state) {
  if (copy.type->id != state.type->id) return;
  if (StateLedger* ledger = state.type->ledger(state.object)) *ledger = *copy.type->ledger(copy.object);
  const auto from = fields_of(copy);
  const auto to = fields_of(state);
  for (std::size_t i = 0; i < std::min(from.size(), to.size()); ++i) {
    const Field& field = to[i].second;
    if (const auto* inner = std::get_if<ErasedState>(&field)) {
      put_back(std::get<ErasedState>(from[i].second), *inner);
    } else if (Tree* tree = PartField{{}, field, {}}.tree()) {
      put_back_tree(*PartField{{}, from[i].second, {}}.tree(), *tree);
    } else if (Tensor* const* tensor = std::get_if<Tensor*>(&field)) {
      **tensor = *std::get<Tensor*>(from[i].second);
    } else {
      tree_of(field).copy_from(tree_of(from[i].second));
    }
  }
}

DefinitionPtr define(Traits traits, const StateType* state_type, std::function<State(const TreeView&)> init,
                     std::function<void(Updates&, ErasedState)> update) {
  const bool may_bound = traits.needs_params && state_type->id == typeid(EmptyState);
  const std::string_view lacking =
      traits.runs_on_gpu ? "" : "users' own element rules; see Traits::runs_on_gpu";
  const auto held = std::make_shared<HeldTransformations>();
  auto run_own = [update = std::move(update)](Updates& updates, ErasedState state) {
    Plan& plan = scope_of(updates).plan;
    const std::size_t first = plan.deferred.size();
    InnerUpdates own(updates);
    scope_of(own).first_own_deferred = first;
    scope_of(own).altered_outside = scope_of(own).later.alters;
    scope_of(own).later.alters = true;
    update(own, state);
    forget_bindings(plan);
    finish_moves(scope_of(updates), first);
  };
  return std::make_shared<const Definition>(Definition{
      .traits = std::move(traits),
      .state_type = state_type,
      .init = [held,
               first = std::move(init)](const TreeView& params) { return held->run_init(first, params); },
      .update = std::move(run_own),
      .likely_links = [held](Updates& updates, ErasedState state,
                             LinkVisitor visit) { held->visit(updates, state, visit); },
      .needs_cpu_for = lacking,
      .built_in = false,
      .effect = Effect::trims,
      .has_unknown_factor = true,
      .may_bound = may_bound});
}

DefinitionPtr with_check(const DefinitionPtr& definition, std::function<void(Updates&, ErasedState)> check) {
  auto checked = std::make_shared<Definition>(require_defined(definition, "with_check", "this"));
  checked->check = [earlier = checked->check, own = std::move(check)](Updates& updates, ErasedState state) {
    if (earlier) earlier(updates, state);
    own(updates, state);
  };
  return checked;
}

DefinitionPtr with_inner(const DefinitionPtr& definition, const DefinitionPtr& inner,
                         std::function<ErasedState(ErasedState)> state_of_inner) {
  auto wrapper = std::make_shared<Definition>(require_defined(definition, "with_inner", "this"));
  if (wrapper->built_in)
    Arguments("with_inner").refuse("this", "a transformation of your own", wrapper->traits.name);
  if (require_defined(inner, "with_inner").peers) wrapper->peers = inner->peers;
  wrapper->inner |= inner->contents();
  wrapper->likely_links = nullptr;
  wrapper->links = [earlier = wrapper->links, inner, state_of = std::move(state_of_inner)](
                       Updates& updates, ErasedState state, LinkVisitor visit) {
    if (earlier) earlier(updates, state, visit);
    visit({}, inner, updates, state_of(state));
  };
  return wrapper;
}

}  // namespace optx::detail
