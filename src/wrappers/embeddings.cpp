#include "optx/wrappers/embeddings.hpp"

#include <algorithm>
#include <cmath>

#include "compose/definition.hpp"
#include "linalg/axes.hpp"
#include "support/fail.hpp"
#include "tree/init_context.hpp"

namespace optx {

using namespace detail;

namespace {

void refuse_row_mixing(const GradientTransformation& inner, const TreeView& params, State& state) {
  OpenPlan plan("init", params, &params);
  walk(*definition_of(inner), plan.updates(), erase(state),
       [](const Definition& each, Updates&, ErasedState) {
         if (each.mixes_rows)
           fail("lazy_rows",
                "expected stages that work row by row, got {}, which needs all the rows of a leaf",
                each.traits.name);
       });
}

template <class T>
void clip_slices(const WholeLeaf<T>& work, AxisSet axes, const Rows* only, double max_norm) {
  using Wide = WiderThan<T>;
  const T* const param = work.open(0);
  const auto updated = [&](std::size_t i) { return static_cast<Wide>(param[i]) + work.in[i]; };
  const Slices slices(work.shape, axes);
  const std::span<Wide> norms = slice_norms(work, slices, updated);
  if (only != nullptr && !norms.empty()) {
    const std::size_t per_row = norms.size() / work.shape[0];
    auto named = only->index.begin();
    for (std::size_t row = 0; row < work.shape[0]; ++row) {
      if (named != only->index.end() && *named == row) {
        ++named;
      } else {
        std::fill_n(&norms[row * per_row], per_row, 0);
      }
    }
  }
  slices.for_each([&](std::size_t i, std::size_t slice) {
    work.out[i] = norms[slice] <= max_norm
                      ? work.in[i]
                      : static_cast<T>(updated(i) * (max_norm / norms[slice]) - param[i]);
  });
}

/// None for a leaf that is not listed.
ByLeaf<std::optional<AxisSet>> listed_axes(const Scope& scope, const ClipVariablesState& state) {
  const std::span<const void*> listed = bind_values(scope, state.axes.resolved.get());
  return {scope, [&](std::size_t i) -> std::optional<AxisSet> {
            if (listed[i] == nullptr) return std::nullopt;
            const Leaf& leaf = *scope.leaves[i];
            return checked_axes(*static_cast<const Axes*>(listed[i]), *leaf.shape, "clip_variables",
                                [&] { return scope.plan.path_of(leaf); });
          }};
}

/// On a call that `is_skipped`, only the leaves that a later stage has moved are clipped.
void clip_listed(const Updates& updates, const ClipVariablesState& state, double max_norm, bool is_skipped) {
  const auto axes = listed_axes(scope_of(updates), state);
  const InnerUpdates listed(updates, [&](const Leaf& leaf) {
    return axes[leaf.index].has_value() && (!is_skipped || leaf.has_values());
  });
  const auto mixes_rows = [&](const Leaf& leaf) { return (*axes[leaf.index])[0]; };
  densify(scope_of(InnerUpdates(listed, mixes_rows)));
  const ByLeaf<const Rows*> only(scope_of(listed), [&](std::size_t i) {
    const Leaf& leaf = *scope_of(listed).leaves[i];
    return mixes_rows(leaf) || leaf.on_rows() ? nullptr : leaf.rows;
  });
  transform_rows_or_leaves(listed, {parameters}, [=](const auto& work) {
    const std::span update(work.in, work.shape.count());
    const bool is_still = is_skipped && std::ranges::all_of(update, [](auto value) { return value == 0; });
    clip_slices(work, *axes[work.index], only[work.index], is_still ? INFINITY : max_norm);
  });
}

}  // namespace

Transformation<LazyRowsState> lazy_rows(const GradientTransformation& inner) {
  return Builder<LazyRowsState>("lazy_rows")
      .contains(inner)
      .init([=](const TreeView& params) {
        LazyRowsState state{definition_of(inner)->init(with_flag(params, &InitContext::lazy_rows))};
        refuse_row_mixing(inner, params, state.inner_state);
        return state;
      })
      .runs_links([=](Updates& updates, LazyRowsState& state, LinkVisitor visit) {
        InnerUpdates lazy(updates);
        scope_of(lazy).lazy_rows = true;
        visit({}, definition_of(inner), lazy, erase(state.inner_state));
      });
}

Transformation<ClipVariablesState> clip_variables(const GradientTransformation& inner,
                                                  const PerLeaf<Axes>& axes, double max_norm) {
  using S = ClipVariablesState;
  Arguments("clip_variables").positive("max_norm", max_norm);
  return Builder<S>("clip_variables")
      .needs_cpu()
      .wraps(inner)
      .needs_params()
      .defers()
      .facts({.projects = true})
      .init([=](const TreeView& params) {
        const LeafValues<Axes> listed = axes.resolve_listed(params, "clip_variables: axes");
        for_each_value(params, listed, [](const Path& path, const TensorView& param, const Axes& own) {
          checked_axes(own, param.shape(), "clip_variables", [&] { return path.quoted(); });
        });
        return S{definition_of(inner)->init(params), listed};
      })
      .check([](Updates& updates, S& state) { listed_axes(scope_of(updates), state); })
      .notes([](Updates& updates, S& state, NoteVisitor note) {
        note(updates_where(updates, state.axes, [](const Axes&) { return true; }), {"clip_variables"});
      })
      .when_skipped([=](Updates& updates, S& state, Skip why) {
        skip(inner, updates, state.inner_state, why);
        move_when_final(updates,
                        [&state, max_norm](Updates& final) { clip_listed(final, state, max_norm, true); });
      })
      .update([=](Updates& updates, S& state) {
        run(inner, updates, state.inner_state);
        move_when_final(updates,
                        [&state, max_norm](Updates& final) { clip_listed(final, state, max_norm, false); });
      });
}

}  // namespace optx
