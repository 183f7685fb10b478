#pragma once

#include <concepts>
#include <cstddef>
#include <new>
#include <span>
#include <type_traits>
#include <utility>

#include "optx/detail/tile.hpp"
#include "optx/extra_args.hpp"
#include "optx/lanes.hpp"
#include "optx/operands.hpp"
#include "optx/sums.hpp"
#include "optx/tree_view.hpp"

namespace optx {

class Updates;

namespace detail {

struct Scope;

/// Memory that lasts until the end of the update; `destroy`, if any, is then called on it.
void* allocate_for_update(Scope& scope, std::size_t bytes);
void destroy_after_update(Scope& scope, void* object, void (*destroy)(void*));

template <class T>
T& keep_for_update(Scope& scope, T object) {
  static_assert(alignof(T) <= 16);
  T* kept = new (allocate_for_update(scope, sizeof(T))) T(std::move(object));
  if constexpr (!std::is_trivially_destructible_v<T>) {
    destroy_after_update(scope, kept, [](void* each) { static_cast<T*>(each)->~T(); });
  }
  return *kept;
}

void append_rule(Scope& scope, const RuleKernels& kernels, const void* rule,
                 std::initializer_list<Input> operands);

using FactorOfSums = WideFloat (*)(const void* function, const LeafSums&);
/// Without `scales`, the function's result is dropped.
void append_leaf_sums(Scope& scope, std::initializer_list<Sum> sums, FactorOfSums call, const void* function,
                      bool scales, std::initializer_list<Input> scalars);

/// A callable `void(Updates&)` that lasts until the end of the update.
struct Action {
  template <class Function>
  Action(Scope& scope, Function kept)
      : function(&keep_for_update(scope, std::move(kept))),
        call([](void* each, Updates& updates) { (*static_cast<Function*>(each))(updates); }) {}

  void* function;
  void (*call)(void*, Updates&);
};

void defer_to_end(const Scope& scope, Action action);

}  // namespace detail

/// The updates on their way through a transformation: the gradients, and the stages still to be run on them.
/// A transformation appends stages; the engine later takes each value through all of them at once.
/// Inside `masked` or a group of `multi_transform`, it covers only those leaves.
class Updates {
 public:
  explicit Updates(detail::Scope& scope) : scope_(scope) {}

  /// Appends the stage `update = rule(update, operands...)`, skipping absent leaves. The rule is a const
  /// callable, generic over Lanes, that is copied and may be called from several threads. Each operand is
  /// `optx::parameters`, a Noise, a const Tree to read, or a Tree of the state, which the rule takes by
  /// reference and may write. The trees must mirror the parameters and be left alone until `flush` or the
  /// update's end.
  template <class Rule, class... Operand>
  void map(Rule rule, Operand&&... operands) {
    static_assert(sizeof...(Operand) <= detail::kMaxOperands, "a rule takes at most 8 operands");
    static_assert(!(std::is_same_v<std::remove_const_t<Operand>, Tree> || ...),
                  "the rule runs later, so a tree cannot be a temporary");
    detail::append_rule(
        scope_, detail::kUserKernels<Lanes<float>, Lanes<double>, Rule, std::is_same_v<Operand, Tree&>...>,
        &detail::keep_for_update(scope_, std::move(rule)), {operands...});
  }

  /// Appends a stage that takes up to four sums over each leaf that is not absent, and multiplies the leaf by
  /// `factor(const LeafSums&)`. If that returns nothing, the update stays as it is. The function is copied,
  /// and called later from any thread. `scalars` are trees of the state that have one number for each leaf.
  template <class Function, std::same_as<Tree>... Scalars>
  void scale_by_leaf_sums(std::initializer_list<Sum> sums, Function factor, Scalars&... scalars) {
    static_assert(sizeof...(Scalars) <= detail::kMaxOperands, "a stage takes at most 8 trees");
    constexpr bool kScales = !std::is_void_v<std::invoke_result_t<const Function&, const LeafSums&>>;
    const auto call = [](const void* function, const LeafSums& leaf) -> WideFloat {
      if constexpr (kScales) {
        return (*static_cast<const Function*>(function))(leaf);
      } else {
        (*static_cast<const Function*>(function))(leaf);
        return 1;
      }
    };
    detail::append_leaf_sums(scope_, sums, call, &detail::keep_for_update(scope_, std::move(factor)), kScales,
                             {{scalars, detail::Input::Kind::scalars}...});
  }

  /// Appends the stage `update = factor * update`, under which row-sparse updates stay sparse.
  void scale(double factor);
  /// Makes the updates zero. The parameters are then not touched unless a later stage changes that.
  void set_to_zero();

  /// Calls `action(Updates&)` for these leaves once every later stage has had its turn, so that it sees the
  /// update that is added to the parameters. It is for stages that follow the parameters, as an average does.
  template <class Function>
  void when_final(Function action) {
    detail::defer_to_end(scope_, {scope_, std::move(action)});
  }

  /// Up to four sums over all the leaves, with an absent update counting as zero. It runs the pending stages,
  /// and so costs a pass over memory. Under MPI's shard_state the sums cover every rank's leaves.
  Sums sums(std::initializer_list<Sum> sums);
  /// The L2 norm of all the updates, at the same cost.
  double norm();
  /// Runs the pending stages, so that the state trees that they use can be read or changed. What the calling
  /// stage, or one that it applied, keeps for the final update is done now too, and so misses later stages.
  void flush();

  /// A dense copy of the updates, in f32 or f64, with absent for leaves that are absent or not covered.
  Tree to_tree();
  /// Replaces the updates with a tree like that of `to_tree`.
  void assign(Tree updates);

  bool has_params() const;
  /// The parameters, with absent for leaves that are not covered. It is an error if none were passed.
  TreeView params() const;
  const ExtraArgs& extra_args() const;

 private:
  friend detail::Scope& scope_of(const Updates& updates) { return updates.scope_; }

  detail::Scope& scope_;
};

}  // namespace optx
