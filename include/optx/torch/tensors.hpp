// Borrowing libtorch's tensors as trees. Include optx/torch.hpp.
#pragma once

#include <torch/nn/module.h>

#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "optx/transformation.hpp"

namespace optx {
namespace detail {

[[noreturn]] inline void refuse_torch(const std::string& name, const std::string& expected,
                                      const std::string& got) {
  throw Error("libtorch: expected " + expected + " at '" + name + "', got " + got);
}

inline DType torch_dtype(const std::string& name, c10::ScalarType type) {
  constexpr std::pair<c10::ScalarType, DType> kTypes[] = {
      {c10::kFloat, DType::f32},     {c10::kDouble, DType::f64},   {c10::kHalf, DType::f16},
      {c10::kBFloat16, DType::bf16}, {c10::kBool, DType::boolean}, {c10::kChar, DType::i8},
      {c10::kShort, DType::i16},     {c10::kInt, DType::i32},      {c10::kLong, DType::i64},
      {c10::kByte, DType::u8}};
  for (const auto& [theirs, ours] : kTypes) {
    if (type == theirs) return ours;
  }
  refuse_torch(name, "a tensor of floats, halves, integers or bools", c10::toString(type));
}

/// optx/torch/cuda.hpp sets it. It gives the CPU for a tensor that it does not know.
inline Device (*torch_device_of)(const at::Tensor&) = nullptr;

inline TensorRef torch_memory(const std::string& name, const at::Tensor& tensor) {
  const Device device = torch_device_of != nullptr ? torch_device_of(tensor) : Device::cpu();
  if (device.is_cpu() && !tensor.is_cpu()) {
    refuse_torch(
        name, "a tensor on the CPU",
        "one on " + tensor.device().str() + (tensor.is_cuda() ? "; include optx/torch/cuda.hpp" : ""));
  }
  if (tensor.layout() != c10::kStrided) refuse_torch(name, "a strided tensor", c10::str(tensor.layout()));
  if (tensor.is_neg()) refuse_torch(name, "a plain tensor", "a negated view; call resolve_neg");
  if (static_cast<std::size_t>(tensor.dim()) > max_rank)
    refuse_torch(name, "a rank of at most " + std::to_string(max_rank), std::to_string(tensor.dim()));
  Strides strides{};
  std::copy(tensor.strides().begin(), tensor.strides().end(), strides.begin());
  TensorRef memory(tensor.data_ptr(), torch_dtype(name, tensor.scalar_type()), Shape::from(tensor.sizes()),
                   strides);
  memory.set_layout(WeightLayout::outputs_first);
  memory.set_device(device);
  return memory;
}

/// One name, with every tensor that is tied to it.
struct TorchLeaf {
  std::string name;
  std::vector<at::Tensor> tied;
  std::vector<std::string> other_names{};

  TensorRef memory() const { return torch_memory(name, tied.front()); }

  TensorRef memory_to_write() const {
    for (const at::Tensor& tensor : tied) tensor.unsafeGetTensorImpl()->bump_version();
    return memory();
  }

  /// `total` holds the sum if several of the tensors have a gradient.
  std::variant<TensorView, Absent, RowSparseView> gradient(at::Tensor& total) const {
    const at::Tensor& grad = tied.size() == 1 ? tied.front().grad() : summed_gradient(total);
    if (!grad.defined()) return absent;
    if (!grad.is_sparse()) return TensorView(torch_memory(name, grad));
    if (!grad.is_cpu()) refuse_torch(name, "a dense gradient on " + grad.device().str(), "a sparse one");
    // Zeroing a sparse tensor may make all its axes sparse.
    if (grad.dim() > 0 && grad._nnz() == 0) {
      const Shape shape = Shape::from(grad.sizes());
      return RowSparseView{{nullptr, DType::i64, {0}},
                           {nullptr, torch_dtype(name, grad.scalar_type()), shape.with(0, 0)},
                           shape[0]};
    }
    if (grad.sparse_dim() != 1)
      refuse_torch(name, "a gradient with one sparse axis", std::to_string(grad.sparse_dim()));
    const TensorView indices = torch_memory(name, grad._indices());
    return RowSparseView{{indices.data(), indices.dtype(), {indices.shape()[1]}, {indices.strides()[1]}},
                         torch_memory(name, grad._values()),
                         static_cast<std::size_t>(grad.size(0))};
  }

 private:
  const at::Tensor& summed_gradient(at::Tensor& total) const {
    const at::Tensor* sum = &tied.front().grad();
    for (auto other = tied.begin() + 1; other != tied.end(); ++other) {
      const at::Tensor& grad = other->grad();
      if (sum->defined() && grad.defined()) {
        if (!total.defined() || total.sizes() != grad.sizes() || total.dtype() != grad.dtype())
          total = at::empty(grad.sizes(), other->options());
        if (sum != &total) total.zero_().add_(sum->detach());
        sum = &total.add_(grad.detach());
      } else if (grad.defined()) {
        sum = &grad;
      }
    }
    return *sum;
  }
};

}  // namespace detail

namespace libtorch {

/// Tensors under PyTorch's names, dots included: a module's parameters, a dict, or a vector, whose names are
/// "0", "1" and so on. Tensors of the same memory, shape and strides (tied weights) count once, under the
/// first of their names; `warm_start` finds them under any.
class Tensors {
 public:
  Tensors(const torch::nn::Module& module) : Tensors(module.named_parameters()) {}
  template <class Module>
  Tensors(const torch::nn::ModuleHolder<Module>& module) : Tensors(*module) {}
  Tensors(const torch::OrderedDict<std::string, at::Tensor>& named) {
    for (const auto& item : named) add(item.key(), item.value());
  }
  Tensors(const std::vector<at::Tensor>& list) {
    for (std::size_t i = 0; i < list.size(); ++i) add(std::to_string(i), list[i]);
  }

  /// A module's parameters and buffers: what a Hugging Face file of it holds.
  static Tensors with_buffers(const torch::nn::Module& module) {
    Tensors all(module);
    for (const auto& item : module.named_buffers()) all.add(item.key(), item.value());
    return all;
  }

  /// For optx's own use: a dict with `make(std::shared_ptr<detail::TorchLeaf>)` for each name.
  template <class Borrowed, class Make>
  Borrowed as_dict(Make make) const {
    std::vector<typename Borrowed::Entry> entries;
    entries.reserve(leaves_.size());
    for (const auto& [data, leaf] : leaves_) entries.push_back({leaf->name, make(leaf)});
    return Borrowed::dict(std::move(entries));
  }

 private:
  friend class Optimizer;

  void add(const std::string& name, const at::Tensor& tensor) {
    if (!tensor.defined()) return;
    const void* data = detail::torch_memory(name, tensor).address();
    for (auto [same, end] = leaves_.equal_range(data); same != end; ++same) {
      std::vector<at::Tensor>& tied = same->second->tied;
      const bool is_known =
          std::any_of(tied.begin(), tied.end(), [&](const at::Tensor& each) { return each.is_same(tensor); });
      if (!is_known &&
          (tensor.numel() == 0 || tensor.dtype() != tied[0].dtype() || !tensor.is_set_to(tied[0])))
        continue;
      same->second->other_names.push_back(name);
      if (is_known) return;
      tied.push_back(tensor);
      return distinct_.push_back(tensor);
    }
    leaves_.emplace(data, std::make_shared<detail::TorchLeaf>(detail::TorchLeaf{name, {tensor}}));
    distinct_.push_back(tensor);
  }

  std::multimap<const void*, std::shared_ptr<detail::TorchLeaf>> leaves_;
  std::vector<at::Tensor> distinct_;
};

// These trees keep the tensors alive and ask them for their memory on each use. A tensor that is not on the
// CPU is an error, unless optx/torch/cuda.hpp is included. Their leaves have WeightLayout::outputs_first.

/// The tensors' own memory, to be written. A step bumps the version counters of those that it changes, and
/// any other use bumps all, so that autograd refuses a graph that was built before.
inline TreeRef parameters(const Tensors& tensors) {
  // Building the tree looks at the memory too, and that is not a use.
  const auto built = std::make_shared<bool>(false);
  const TreeRef tree = tensors.as_dict<TreeRef>([&](auto leaf) {
    return detail::watched_leaf(
        [=](bool to_write) { return to_write && *built ? leaf->memory_to_write() : leaf->memory(); },
        leaf->other_names);
  });
  *built = true;
  return tree;
}

/// The same, only to be read, which leaves the version counters alone.
inline TreeView read_parameters(const Tensors& tensors) {
  return tensors.as_dict<TreeView>([](auto leaf) {
    return TreeView(detail::watched_leaf([leaf](bool) { return leaf->memory(); }, leaf->other_names));
  });
}

/// Their gradients: absent if undefined, row-sparse if sparse, and summed over tied tensors.
inline TreeView gradients(const Tensors& tensors) {
  return tensors.as_dict<TreeView>([](auto leaf) {
    return TreeView::from_function([leaf, total = at::Tensor()]() mutable { return leaf->gradient(total); });
  });
}

}  // namespace libtorch
}  // namespace optx
