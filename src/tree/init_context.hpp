// What the wrappers around a transformation ask of the state that it makes. It rides on the TreeView that
// `init` gets, and on the parts of that view, so a user's wrapper passes it on without knowing.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "tree/leaf_rule.hpp"

namespace optx {
class State;
}

namespace optx::detail {

struct Definition;
struct InnerLinks;

/// The leaves that one quantized_state keeps in 8 bits.
struct Quantizing {
  /// Of bools. Null for all leaves.
  std::shared_ptr<const ResolvedLeaves> mask;
  std::size_t min_size;
  /// If not null, average_like sets the flag.
  std::shared_ptr<bool> has_average{};
};

struct InitContext {
  std::vector<Quantizing> quantizing{};
  bool lazy_rows = false;
  /// Half-typed parameters will be stepped as f32, though `init` is shown their own memory.
  bool widens_halves = false;
  /// Much of the state may never be written, so large zeros are to take no memory until then.
  bool untouched_zeros = false;
  /// Collects what the wrappers that declare nothing hold; see compose/users.hpp.
  std::shared_ptr<InnerLinks> inner_links{};
  /// Called when a public `init` of the view has made its state. `leaves` is the sum of the paths.
  std::function<void(const std::shared_ptr<const Definition>&, State&, PathHash leaves)> after_init{};
};

inline InitContext context_of(const TreeView& params) {
  return Node::context(params) ? *Node::context(params) : InitContext();
}

inline TreeView with_context(TreeView params, InitContext context) {
  Node::context(params) = std::make_shared<const InitContext>(std::move(context));
  return params;
}

/// `params` with one flag of its context set.
inline TreeView with_flag(const TreeView& params, bool InitContext::*flag) {
  InitContext context = context_of(params);
  context.*flag = true;
  return with_context(params, std::move(context));
}

/// Zeros for a state of `params`.
Tensor state_zeros(const TreeView& params, DType dtype, const Shape& shape, Device device = {});

}  // namespace optx::detail
