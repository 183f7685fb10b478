// From a program to its passes: what is stored and what is run again, and which stages merge.
#include <algorithm>
#include <cstddef>

#include "engine/passes.hpp"
#include "engine/rules.hpp"

namespace optx::detail {
namespace {

template <class Rule>
const Rule* rule_of(const Stage& stage) {
  return stage.kernels == &builtin_kernels<Rule>() ? static_cast<const Rule*>(stage.constants) : nullptr;
}

/// How many factors a stage multiplies by; 0 if it does anything else.
std::size_t factors_in(const Stage& stage) {
  if (rule_of<ScaleRule>(stage) != nullptr) return 1;
  const auto* scales = rule_of<ScalesRule>(stage);
  return scales != nullptr ? scales->count : 0;
}

bool has_quantized(const Stage& stage) {
  return std::ranges::any_of(stage.operands,
                             [](const Operand& each) { return each.storage.layout == Layout::quantized; });
}

class Lowering {
 public:
  Lowering(const Program& program, Arena& arena)
      : program_(program),
        arena_(arena),
        source_(program.source),
        pending_(arena.array<Stage>(program.stages.size() + 1).data()),
        passes_(arena.array<Pass>(1 + std::ranges::count(program.stages, Stage::Kind::function, &Stage::kind))
                    .data()) {}

  Job finish(const Goal& goal) && {
    for (const Stage& stage : program_.stages) {
      if (stage.kind != Stage::Kind::function) {
        pending_[count_++] = stage;
      } else if (const auto& function = *static_cast<const LeafFunction*>(stage.constants);
                 function.of_sums) {
        end_at_sums(stage, function.sums.size());
      } else {
        end_at_whole_leaf(stage);
      }
    }
    if (goal.kind == Goal::Kind::apply) append_apply(goal.target);
    if (goal.kind == Goal::Kind::effects) drop_unused();
    const Pass last{source_,
                    {pending_, count_},
                    goal.kind == Goal::Kind::store ? std::optional(goal.target) : std::nullopt};
    if (!last.is_empty()) passes_[pass_count_++] = last;
    return {program_.arithmetic,
            program_.on_rows,
            {passes_, pass_count_},
            program_.on_rows && std::ranges::any_of(program_.stages, has_quantized)};
  }

 private:
  Operand scratch() const {
    return {.storage = {program_.arithmetic, Layout::leaf_scratch}, .role = Role::scratch};
  }

  std::span<const Stage> copy_of(std::span<const Stage> first, std::span<const Stage> second = {}) const {
    const std::span<Stage> copy = arena_.array<Stage>(first.size() + second.size());
    std::ranges::copy(second, std::ranges::copy(first, copy.begin()).out);
    return copy;
  }

  void end_pass(const Stage& function, bool stores) {
    passes_[pass_count_++] = {source_, copy_of({pending_, count_}),
                              stores ? std::optional(scratch()) : std::nullopt, &function};
    if (!stores) return;
    source_ = scratch();
    count_ = 0;
  }

  void end_at_sums(const Stage& function, std::size_t count) {
    const std::span<const Stage> sums(pending_ + count_ - count, count);
    const bool reads_only_params = std::ranges::all_of(sums, [](const Stage& sum) {
      return std::ranges::all_of(sum.operands, [](const Operand& each) { return each.role == Role::params; });
    });
    if (reads_only_params) {
      // Nothing that is pending can change them, so they join the pass before, if there is one.
      const bool joins = pass_count_ > 0 && !passes_[pass_count_ - 1].stages.empty() &&
                         passes_[pass_count_ - 1].sums() + count <= kMostSumsInPass;
      if (joins) passes_[pass_count_ - 1].stages = copy_of(passes_[pass_count_ - 1].stages, sums);
      passes_[pass_count_++] = {.stages = joins ? std::span<const Stage>() : copy_of(sums),
                                .then = &function};
    } else {
      end_pass(function, is_worth_storing({pending_, count_}));
    }
    count_ -= std::min(count_, count);
  }

  void end_at_whole_leaf(const Stage& function) {
    const Layout whole = program_.on_rows ? Layout::named_rows : Layout::contiguous;
    const bool is_ready = count_ == 0 && source_.storage.dtype == program_.arithmetic &&
                          (source_.storage.layout == whole || source_.storage.layout == Layout::leaf_scratch);
    end_pass(function, !is_ready);
    source_ = scratch();
  }

  void drop_unused() {
    while (count_ > 0 && pending_[count_ - 1].kind == Stage::Kind::rule && pending_[count_ - 1].kernels->pure)
      --count_;
  }

  /// Takes the last pending stage if it is a Rule with the same constants for all leaves, on these
  /// parameters.
  template <class Rule>
  const Stage* take_last(Rule& rule, const Operand& params) {
    const Stage* last = count_ > 0 ? &pending_[count_ - 1] : nullptr;
    if (last == nullptr || rule_of<Rule>(*last) == nullptr || !last->leaf_constants.empty()) return nullptr;
    if (!last->operands.empty() &&
        (last->operands[0].role != params.role || last->operands[0].column != params.column))
      return nullptr;
    rule = *rule_of<Rule>(*last);
    --count_;
    return last;
  }

  /// Takes as many of the last pending stages as only multiply and fit in `scales`. Returns their per-leaf
  /// constants.
  std::span<const LeafConstant> take_scalings(ScalesRule& scales, std::size_t offset) {
    const std::size_t end = count_;
    std::size_t room = std::size(scales.factors);
    for (std::size_t factors;
         count_ > 0 && (factors = factors_in(pending_[count_ - 1])) > 0 && factors <= room; --count_)
      room -= factors;
    const std::span<LeafConstant> leaf_constants = arena_.array<LeafConstant>(end - count_);
    std::size_t filled = 0;
    for (const Stage& stage : std::span(pending_ + count_, pending_ + end)) {
      const auto* single = rule_of<ScaleRule>(stage);
      if (!stage.leaf_constants.empty()) {
        leaf_constants[filled] = stage.leaf_constants[0];
        leaf_constants[filled++].offset = static_cast<std::uint16_t>(offset + scales.count * sizeof(double));
      }
      std::copy_n(single != nullptr ? &single->factor : rule_of<ScalesRule>(stage)->factors,
                  factors_in(stage), scales.factors + scales.count);
      scales.count += factors_in(stage);
    }
    return leaf_constants.first(filled);
  }

  // The stages that most compositions end with run inside the one that writes the parameter, which saves
  // their trips through the tile. The bits are those that they give apart.
  void append_apply(const Operand& params) {
    ApplyRule& rule = *arena_.make(ApplyRule{});
    const std::size_t end = count_;
    const Stage* round = take_last(rule.round, params);
    const std::uint64_t seed = round != nullptr ? round->seed : 0;
    rule.rounds = round != nullptr;
    rule.scales = take_last(rule.scale, params) != nullptr;
    const std::span<const LeafConstant> leaf_constants =
        take_scalings(rule.earlier, offsetof(ApplyRule, earlier.factors));
    rule.decays = take_last(rule.decay, params) != nullptr;
    const Stage apply{.kernels = &builtin_kernels<ApplyRule>(),
                      .constants = &rule,
                      .operands = {arena_.make(params), 1},
                      .leaf_constants = leaf_constants,
                      .seed = seed,
                      .name = "apply",
                      .merged = copy_of({pending_ + count_, end - count_}).data(),
                      .merged_count = end - count_};
    pending_[count_++] = apply;
  }

  const Program& program_;
  Arena& arena_;
  /// The stages since the update was last in memory, and where that was.
  Operand source_;
  Stage* pending_;
  std::size_t count_ = 0;
  Pass* passes_;
  std::size_t pass_count_ = 0;
};

}  // namespace

bool is_worth_storing(std::span<const Stage> stages) {
  return !std::ranges::all_of(stages, &Stage::replayable);
}

Job lower(const Program& program, const Goal& goal, Arena& arena) {
  return Lowering(program, arena).finish(goal);
}

}  // namespace optx::detail
