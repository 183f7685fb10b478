// What the adaptor reads from libtorch's modules. Include optx/torch.hpp.
#pragma once

#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/normalization.h>

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "optx/error.hpp"
#include "optx/tensor.hpp"

namespace optx::detail {
struct ModuleListsTag;
}

namespace torch::nn {

// Module's own accessors copy its lists, and a step must not allocate. Every Cloneable is its friend.
template <>
class Cloneable<optx::detail::ModuleListsTag> {
 public:
  static const auto& parameters(const Module& module) { return module.parameters_; }
  static const auto& children(const Module& module) { return module.children_; }
};

}  // namespace torch::nn

namespace optx::detail {

using TorchModule = torch::nn::Module;
using ModuleLists = torch::nn::Cloneable<ModuleListsTag>;

/// Calls `visit(owner, key, tensor)` in the order of named_parameters().
template <class Visit>
void for_each_parameter(const TorchModule& module, const Visit& visit) {
  for (const auto& item : ModuleLists::parameters(module)) {
    if (item.value().defined()) visit(module, item.key(), item.value());
  }
  for (const auto& child : ModuleLists::children(module)) for_each_parameter(*child.value(), visit);
}

template <class... Impl>
bool is_module_of(const TorchModule& module) {
  return (... || (dynamic_cast<const Impl*>(&module) != nullptr));
}

inline WeightLayout layout_in(const TorchModule& owner, const std::string& key, const at::Tensor& tensor) {
  namespace nn = torch::nn;
  if (key == "weight") {
    if (is_module_of<nn::EmbeddingImpl, nn::EmbeddingBagImpl>(owner)) return WeightLayout::table;
    if (is_module_of<nn::Conv1dImpl, nn::Conv2dImpl, nn::Conv3dImpl>(owner))
      return WeightLayout::outputs_first;
    if (is_module_of<nn::ConvTranspose1dImpl, nn::ConvTranspose2dImpl, nn::ConvTranspose3dImpl>(owner))
      return WeightLayout::inputs_first;
  }
  // Outside a convolution, rank 3 is a stack of matrices, and a first axis of 1 is broadcast over the batch.
  const bool is_other = tensor.dim() == 3 || (tensor.dim() > 3 && tensor.size(0) == 1);
  return is_other || is_module_of<nn::LayerNormImpl>(owner) ? WeightLayout::other
                                                            : WeightLayout::outputs_first;
}

/// Tells whether a module that no shared_ptr owns is still there.
///
/// Making a shared_ptr to a module leaves a weak_ptr in it, for shared_from_this. That keeps the control
/// block, and the allocator inside it, until the module is destroyed. Copies of the module get neither.
class Lifeline {
 public:
  explicit Lifeline(const TorchModule& module) : module_(&module) {
    const auto life = std::make_shared<Life>(Life{module.weak_from_this()});
    const std::shared_ptr<const TorchModule> passing(
        &module, [](const TorchModule*) {}, Keeper<char>(life));
    life_ = life;
  }
  Lifeline(const Lifeline&) = delete;
  // This cuts an older lifeline too, or else a module would keep a chain of all that it ever had.
  ~Lifeline() {
    if (const auto life = life_.lock()) life->earlier.reset();
  }

  std::weak_ptr<const TorchModule> module() const {
    return std::shared_ptr<const TorchModule>(life_.lock(), module_);
  }

 private:
  struct Life {
    /// The module's last weak_ptr, on which another lifeline may hang.
    std::weak_ptr<const TorchModule> earlier;
  };

  template <class T>
  struct Keeper {
    using value_type = T;

    explicit Keeper(std::shared_ptr<Life> kept) : life(std::move(kept)) {}
    template <class U>
    Keeper(const Keeper<U>& other) : life(other.life) {}
    T* allocate(std::size_t count) { return std::allocator<T>().allocate(count); }
    void deallocate(T* memory, std::size_t count) { std::allocator<T>().deallocate(memory, count); }
    bool operator==(const Keeper&) const { return true; }

    std::shared_ptr<Life> life;
  };

  const TorchModule* module_;
  std::weak_ptr<Life> life_;
};

/// Notices parameters that join a module, for as long as it lives.
class ModuleWatch {
 public:
  /// Without a lifeline, it sees only the submodules of a module that no shared_ptr owns.
  ModuleWatch(const TorchModule& module, std::shared_ptr<const Lifeline> lifeline)
      : lifeline_(std::move(lifeline)), root_(lifeline_ ? lifeline_->module() : module.weak_from_this()) {
    for (const auto& child : ModuleLists::children(module))
      children_.emplace_back(child.key(), child.value());
    for_each_parameter(module, [&](auto&, auto&, const at::Tensor& tensor) { known_.push_back(tensor); });
  }

  /// Null if a shared_ptr owns the module. That of `earlier`, which may be null, serves again if it can.
  static std::shared_ptr<const Lifeline> lifeline_of(const TorchModule& module, const ModuleWatch* earlier) {
    if (!module.weak_from_this().expired()) return nullptr;
    if (earlier != nullptr && earlier->root_.lock().get() == &module) return earlier->lifeline_;
    return std::make_shared<const Lifeline>(module);
  }

  /// Refuses a new parameter that has a gradient.
  void require_no_newcomer() const {
    auto next = known_.begin();
    if (const auto root = root_.lock()) return check(*root, nullptr, next);
    for (const auto& [name, weak] : children_) {
      if (const auto child = weak.lock()) check(*child, &name, next);
    }
  }

 private:
  void check(const TorchModule& module, const std::string* name,
             std::vector<at::Tensor>::const_iterator& next) const {
    for_each_parameter(module, [&](auto&, auto&, const at::Tensor& tensor) {
      const auto is_same = [&](const at::Tensor& each) { return each.is_same(tensor); };
      if (next != known_.end() && is_same(*next)) return void(++next);
      if (!tensor.grad().defined()) return;
      const auto found = std::find_if(known_.begin(), known_.end(), is_same);
      if (found == known_.end()) refuse(module, name != nullptr ? *name + "." : "", tensor);
      next = found + 1;
    });
  }

  [[noreturn]] static void refuse(const TorchModule& module, std::string name, const at::Tensor& tensor) {
    const auto all = module.named_parameters();
    name +=
        std::find_if(all.begin(), all.end(), [&](const auto& item) { return item->is_same(tensor); })->key();
    throw Error(
        "libtorch: expected the parameters that the module had when it was borrowed, got a new tensor at '" +
        name +
        "', which would not be trained; call the Optimizer's rebuild(module), or take parameters(module) and "
        "gradients(module) again. To leave it out, pass module.named_parameters() in place of the module");
  }

  std::shared_ptr<const Lifeline> lifeline_;
  std::weak_ptr<const TorchModule> root_;
  std::vector<std::pair<std::string, std::weak_ptr<const TorchModule>>> children_;
  /// In the module's order.
  std::vector<at::Tensor> known_;
};

}  // namespace optx::detail
