// What built-in transformations can ask of the engine, beyond the public methods of Updates.
#pragma once

#include <initializer_list>

#include "engine/barrier.hpp"
#include "engine/bind.hpp"

namespace optx::detail {

struct TheUpdate {};
inline constexpr TheUpdate the_update;

/// The update, the parameters, or a tree of the state.
struct Input {
  enum class Kind { update, params, mirror, any_shape };

  Input(TheUpdate) {}
  Input(Parameters) : kind(Kind::params) {}
  Input(const Tree& mirror) : kind(Kind::mirror), tree(&mirror) {}

  Kind kind = Kind::update;
  const Tree* tree = nullptr;
};

/// A tree with shapes of its own, which the transformation's check has passed to expect_shapes.
inline Input any_shape(const Tree& tree) {
  Input input(tree);
  input.kind = Input::Kind::any_shape;
  return input;
}

struct Sum {
  SumKind kind;
  Input a;
  Input b;
};
inline Sum squares_of(Input a) { return {SumKind::squares, a, a}; }
inline Sum magnitudes_of(Input a) { return {SumKind::magnitudes, a, a}; }
inline Sum products_of(Input a, Input b) { return {SumKind::products, a, b}; }
inline Sum squared_differences_of(Input a, Input b) { return {SumKind::squared_differences, a, b}; }

/// Up to four sums over all the leaves, in one sweep. This is the only barrier for the whole tree, and the
/// one place where processes that share a tree combine their parts. An absent update counts as zero.
Sums tree_sums(Updates& updates, std::initializer_list<Sum> sums);

/// Adds up numbers that the caller has itself summed over the leaves of `updates`, across processes.
Sums combine_across_processes(const Updates& updates, Sums sums);

/// As Updates::scale, for a factor that may lie outside the range of a double.
void scale_wide(Updates& updates, long double factor);

/// As Updates::params, with `memory(leaf)` for each leaf.
TreeView params_of(const Scope& scope, FunctionRef<const TensorView*(const Leaf&)> memory);

/// Makes absent updates zero, so that later stages run on those leaves.
void fill_absent(Updates& updates);
/// Takes updates off their rows, so that later stages run on whole leaves.
void densify(Scope& scope);

/// As Updates::map, with the rule `rule_of(the leaf's position in the scope)`.
void append_rule_by_leaf(Scope& scope, const RuleKernels& kernels,
                         FunctionRef<const void*(std::size_t)> rule_of,
                         std::initializer_list<Operand> operands);

/// Low level: appends a rule to one leaf as it is.
Op& append_to_leaf(const Scope& scope, Leaf& leaf, const RuleKernels& kernels, const void* rule,
                   const TensorView** operands);
void append_sums_barrier(Scope& scope, const Barrier& barrier, bool scales, std::initializer_list<Sum> sums,
                         std::initializer_list<Input> operands);
void append_whole_barrier(Scope& scope, const Barrier& barrier, std::initializer_list<Input> operands);

// The functions below are kept until the end of the update and run later, on any thread, once for each leaf
// that is not absent. `operands` become LeafSums::operands or WholeLeaf::operands.

/// Multiplies each leaf by `factor(const LeafSums&)`, or only calls that if it returns nothing.
template <class Function>
void with_leaf_sums(Updates& updates, std::initializer_list<Sum> sums, std::initializer_list<Input> operands,
                    Function factor) {
  constexpr bool kScales = !std::is_void_v<std::invoke_result_t<Function, LeafSums>>;
  Barrier barrier{};
  barrier.function = &keep_for_update(updates.scope(), std::move(factor));
  barrier.of_sums = [](const void* function, const LeafSums& leaf) -> long double {
    if constexpr (kScales) {
      return (*static_cast<const Function*>(function))(leaf);
    } else {
      return (*static_cast<const Function*>(function))(leaf), 1;
    }
  };
  append_sums_barrier(updates.scope(), barrier, kScales, sums, operands);
}

/// Replaces each leaf by what `transform(const WholeLeaf<T>&)`, generic over T, writes. Leaves that are on
/// their rows stay there.
template <class Function>
void transform_rows_or_leaves(Updates& updates, std::initializer_list<Input> operands, Function transform) {
  const auto call = []<class T>(const void* function, const WholeLeaf<T>& leaf) {
    (*static_cast<const Function*>(function))(leaf);
  };
  Barrier barrier{};
  barrier.function = &keep_for_update(updates.scope(), std::move(transform));
  barrier.of_floats = call;
  barrier.of_doubles = call;
  append_whole_barrier(updates.scope(), barrier, operands);
}

/// The same, always on whole leaves.
template <class Function>
void transform_leaves(Updates& updates, std::initializer_list<Input> operands, Function transform) {
  densify(updates.scope());
  transform_rows_or_leaves(updates, operands, std::move(transform));
}

/// The same updates, with rules drawing their random numbers from this seed and step.
struct SeededUpdates : InnerUpdates {
  SeededUpdates(const Updates& outer, std::int64_t seed, std::int64_t step, std::string_view purpose)
      : InnerUpdates(outer) {
    scope().seed =
        mix(mix(hash_text(0, purpose), static_cast<std::uint64_t>(seed)), static_cast<std::uint64_t>(step)) |
        1U;
  }
};

/// One leaf alone, for stages whose settings differ by leaf.
struct OneLeaf : InnerUpdates {
  OneLeaf(const Updates& outer, std::size_t index) : InnerUpdates(outer) {
    scope().leaves = scope().leaves.subspan(index, 1);
  }
};

}  // namespace optx::detail
