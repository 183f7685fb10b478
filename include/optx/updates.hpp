#pragma once

#include <cstddef>
#include <new>
#include <span>
#include <type_traits>
#include <utility>

#include "optx/detail/tile.hpp"
#include "optx/extra_args.hpp"
#include "optx/lanes.hpp"
#include "optx/tree_view.hpp"

namespace optx {

/// Stands for the parameters among the operands of Updates::map.
struct Parameters {};
inline constexpr Parameters parameters;

class Updates;

namespace detail {

struct Scope;

/// The parameters (a null tree), or a tree that mirrors them.
struct Operand {
  Operand(Parameters) {}
  Operand(const Tree& mirror) : tree(&mirror) {}

  const Tree* tree = nullptr;
};

template <class T, class Rule, bool... kWrites>
[[gnu::flatten]] void user_kernel(const Tile& tile) {
  const Rule& rule = *static_cast<const Rule*>(tile.rule);
  const auto call = [&](std::size_t, Lanes<T> update, auto&... values) -> Lanes<T> {
    return rule(update, static_cast<std::conditional_t<kWrites, Lanes<T>&, const Lanes<T>&>>(values)...);
  };
  run_tile<Lanes<T>, PlainStreams<Lanes<T>>, kBitsOf<kWrites...>>(
      tile, call, std::make_index_sequence<sizeof...(kWrites)>());
}

template <class Rule, bool... kWrites>
inline constexpr RuleKernels kUserKernels{&user_kernel<float, Rule, kWrites...>,
                                          &user_kernel<double, Rule, kWrites...>,
                                          nullptr,
                                          sizeof...(kWrites),
                                          kBitsOf<kWrites...>,
                                          false,
                                          false};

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
                 std::initializer_list<Operand> operands);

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
  /// `optx::parameters`, a const Tree to read, or a Tree of the state, which the rule takes by reference and
  /// may write. The trees must mirror the parameters and be left alone until `flush` or the update's end.
  template <class Rule, class... Operand>
  void map(Rule rule, Operand&... operands) {
    static_assert(sizeof...(Operand) <= detail::kMaxOperands, "a rule takes at most 8 operands");
    const Rule& kept = detail::keep_for_update(scope_, std::move(rule));
    if constexpr (std::is_base_of_v<detail::BuiltinRule, Rule>) {
      detail::append_rule(scope_, detail::builtin_kernels<Rule>(), &kept, {operands...});
    } else {
      const auto& kernels = detail::kUserKernels<Rule, std::is_same_v<Operand, Tree>...>;
      detail::append_rule(scope_, kernels, &kept, {operands...});
    }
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

  /// The L2 norm of all the updates. It runs the pending stages, and so costs a pass over memory.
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

  /// For optx's own use.
  detail::Scope& scope() const { return scope_; }

 private:
  detail::Scope& scope_;
};

}  // namespace optx
