// What a Transformation points to, and how the library's own are written.
#pragma once

#include <functional>
#include <string>
#include <utility>

#include "engine/stages.hpp"
#include "optx/transformation.hpp"
#include "support/arguments.hpp"

namespace optx::detail {

/// Called for each inner transformation with its label, the updates that it sees, and its state.
using LinkVisitor = FunctionRef<void(std::string_view label, const DefinitionPtr&, Updates&, ErasedState)>;
struct Note {
  std::string stage;
  std::string weight_decay{};
};
/// Called to say what a stage does to some of its leaves.
using NoteVisitor = FunctionRef<void(const Updates&, const Note&)>;

template <class T>
void note_unmatched(const Updates& updates, const LeafValues<T>& values) {
  const std::vector<std::string>& patterns = values.resolved->unmatched_exclusions;
  std::vector<std::string>& all = *updates.scope().unmatched_patterns;
  all.insert(all.end(), patterns.begin(), patterns.end());
}

struct Definition {
  Traits traits{};
  /// Null if `check` examines the state's type itself.
  const StateType* state_type = nullptr;
  std::function<State(const TreeView&)> init{};
  std::function<void(Updates&, ErasedState)> update{};

  /// Throws whatever `update` would, and writes nothing. The state's type, the mirrored trees, the parameters
  /// and the presence of extra arguments are checked without it.
  std::function<void(Updates&, ErasedState)> check{};
  /// Visits the inner transformations, which are then checked in turn.
  std::function<void(Updates&, ErasedState, LinkVisitor)> links{};
  /// For `describe`. Without it, a transformation that has no links is listed by name on all its leaves.
  std::function<void(Updates&, ErasedState, NoteVisitor)> notes{};

  /// For transformations that span processes, and those that contain one. Every process calls it once a call,
  /// before anything is written, with its own refusal or null; it throws if any process refused.
  std::function<void(const std::exception* refusal)> agree{};

  /// It needs all the rows of a leaf, or keeps updates from one step to another, so it cannot be lazy.
  bool mixes_rows = false;
  /// It relates leaves by other means than tree_sums, so one process must hold them all.
  bool needs_all_leaves = false;
};

/// Refuses a default-constructed Transformation, as the argument `argument` of `function`.
const Definition& require_defined(const DefinitionPtr& definition, std::string_view function,
                                  std::string_view argument = "inner");

/// Calls `visit` for a transformation and then, depth first, for all that it contains.
void walk(const Definition& definition, Updates& updates, ErasedState state,
          FunctionRef<void(const Definition&, Updates&, ErasedState)> visit, std::string_view label = {});

/// Refuses a call that does not fit, at any depth.
void check(const Definition& definition, Updates& updates, ErasedState state);

/// Runs an inner transformation that the outer one's `links` has had checked.
template <class S, class InnerState>
void run(const Transformation<S>& inner, Updates& updates, InnerState& state) {
  inner.definition()->update(updates, erase(state));
}

/// The LinkVisitor that runs each link.
struct RunLink {
  void operator()(std::string_view, const DefinitionPtr& link, Updates& updates, ErasedState state) const {
    link->update(updates, state);
  }
};

/// Builds a transformation:
///
///     return Stage<TraceState>("trace")
///         .init([](const TreeView& params) { return TraceState{state_like(params)}; })
///         .update([=](Updates& updates, TraceState& state) { updates.map(TraceRule{{}, decay}, state.trace);
///         });
template <class S>
class Stage {
 public:
  /// The first state is `S{}` unless `init` says otherwise.
  explicit Stage(std::string name) {
    definition_->traits.name = std::move(name);
    definition_->state_type = &state_type<S>();
    definition_->init = [](const TreeView&) { return State(S{}); };
  }

  template <class Init>
  Stage& init(Init first) {
    definition_->init = [first](const TreeView& params) { return State(S(first(params))); };
    return *this;
  }

  template <class Check>
  Stage& check(Check refuse) {
    definition_->check = typed<>(std::move(refuse));
    return *this;
  }

  /// `visit_links(Updates&, S&, LinkVisitor)`.
  template <class Links>
  Stage& links(Links visit_links) {
    definition_->links = typed<LinkVisitor>(std::move(visit_links));
    return *this;
  }

  /// Declares an inner transformation, which `links` must visit.
  Stage& contains(const GradientTransformation& inner, std::string_view argument = "inner") {
    const Definition& contained = require_defined(inner.definition(), definition_->traits.name, argument);
    return contained.agree ? set(definition_->agree, contained.agree) : *this;
  }

  /// For a wrapper that hands all its leaves to one transformation, whose state is `S::inner_state`.
  Stage& wraps(const GradientTransformation& inner, std::string_view argument = "inner") {
    return contains(inner, argument).links([inner](Updates& updates, S& state, LinkVisitor visit) {
      visit({}, inner.definition(), updates, erase(state.inner_state));
    });
  }

  /// `tell(Updates&, S&, NoteVisitor)`.
  template <class Notes>
  Stage& notes(Notes tell) {
    definition_->notes = typed<NoteVisitor>(std::move(tell));
    return *this;
  }

  Stage& needs_params(bool needed = true) { return set(definition_->traits.needs_params, needed); }
  Stage& needs_extra_args(std::vector<std::string> names) {
    return set(definition_->traits.extra_args, std::move(names));
  }
  Stage& mixes_rows() { return set(definition_->mixes_rows, true); }
  Stage& needs_all_leaves() { return set(definition_->needs_all_leaves, true); }

  /// Comes last: `advance(Updates&, S&)`.
  template <class Update>
  Transformation<S> update(Update advance) {
    definition_->update = typed<>(std::move(advance));
    return Transformation<S>(std::move(definition_));
  }

  /// Comes last instead, for a combinator that only runs its links, in order.
  template <class Links>
  Transformation<S> runs_links(Links visit_links) {
    return links(visit_links).update([visit_links](Updates& updates, S& state) {
      visit_links(updates, state, RunLink());
    });
  }

 private:
  template <class... Rest, class Function>
  static auto typed(Function function) {
    return [function](Updates& updates, ErasedState state, Rest... rest) {
      function(updates, *static_cast<S*>(state.object), rest...);
    };
  }

  template <class T>
  Stage& set(T& field, T value) {
    field = std::move(value);
    return *this;
  }

  std::shared_ptr<Definition> definition_ = std::make_shared<Definition>();
};

/// A schedule's value, which must be finite. A stage calls it in `check` too, so that a bad value is refused
/// before anything is written.
double value_at(const Updates& updates, std::string_view argument, const ScalarOrSchedule& schedule,
                std::int64_t step);

/// Refuses a count that a user's edit or a damaged file has made negative or is about to overflow.
void require_count(const Updates& updates, std::string_view name, std::int64_t count);

}  // namespace optx::detail
