// The part of libtorch::Optimizer that needs no libtorch, and so is compiled with the library.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "optx/carry_state.hpp"
#include "optx/checkpoint.hpp"
#include "optx/torch_state.hpp"

namespace optx::detail {

class OptimizerCore {
 public:
  /// `params` is a flat dict. The state of the `frozen` ones takes no memory until they have a gradient.
  OptimizerCore(GradientTransformation transformation, TreeView params, std::set<std::string> frozen);

  void step(const TreeRef& params, const TreeView& grads, const ExtraArgs& extra_args);

  /// An empty group stands for all.
  double rate(const std::string& group) const;
  /// The rate of all groups, unless there is none or a schedule can change it.
  std::optional<double> constant_rate() const;
  void set_rate(const std::string& group, double rate);
  /// `other` has this transformation too.
  void take_rates(const OptimizerCore& other);

  /// As save_labelled and load_labelled, with the rates that were set.
  Metadata save(FunctionRef<void(const std::string&, std::span<const char>)> store) const;
  std::vector<ChangedHyperparam> load(const Metadata& metadata,
                                      const std::map<std::string, std::span<const char>>& arrays);

  void save_torch_state(const std::filesystem::path& path) const;
  void load_torch_state(const std::filesystem::path& path, const LoadTorchStateOptions& options);

  const GradientTransformation& transformation() const { return transformation_; }
  State& state() { return state_; }

 private:
  GradientTransformation transformation_;
  /// With the context of the state's `init`.
  TreeView params_;
  std::set<std::string> frozen_;
  State state_;
};

}  // namespace optx::detail
