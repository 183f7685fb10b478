#include "tensor/devices.hpp"

#include <atomic>
#include <cstring>

#include "optx/state.hpp"
#include "optx/tree_math.hpp"
#include "state/state_parts.hpp"
#include "support/fail.hpp"
#include "tensor/elements.hpp"
#include "tree/node.hpp"

namespace optx {
namespace detail {
namespace {

/// By number. The CPU has none.
std::array<std::atomic<Driver*>, 256> drivers;
std::atomic<std::size_t> last_driver{0};

}  // namespace

Device register_device(std::unique_ptr<Driver> driver) {
  const std::size_t number = ++last_driver;
  if (number >= drivers.size()) fail("Device", "expected at most {} devices", drivers.size() - 1);
  drivers[number] = driver.release();
  return Device(static_cast<std::uint8_t>(number));
}

Driver& driver_of(Device device) {
  Driver* const driver = drivers[device.number()];
  if (driver == nullptr) fail("Device", "expected one that optx gave, got the number {}", device.number());
  return *driver;
}

void release_unused_on_devices() {
  for (Driver* driver : drivers) {
    if (driver != nullptr) driver->release_unused();
  }
}

void copy_with_devices(const TensorView& from, const TensorView& to) {
  if (to.size() == 0) return;
  void* const target = writable(to).address();
  if (from.device() == to.device()) {
    Driver& driver = driver_of(to.device());
    // Through a copy, since the source may be another arrangement of this very memory.
    from.is_contiguous() && to.is_contiguous() ? driver.copy(from, to) : driver.copy(Tensor(from), to);
  } else if (!from.is_contiguous()) {
    copy_with_devices(Tensor(from), to);
  } else if (!from.device().is_cpu() && !to.device().is_cpu()) {
    copy_with_devices(copy_on(Device::cpu(), from), to);
  } else if (from.dtype() != to.dtype() && from.device().is_cpu()) {
    copy_with_devices(Tensor(from, to.dtype()), to);
  } else if (from.dtype() != to.dtype() || !to.is_contiguous()) {
    writable(to).copy_from(copy_on(to.device(), from));
  } else if (from.device().is_cpu()) {
    driver_of(to.device()).upload(target, from.address(), to.bytes());
  } else {
    driver_of(from.device()).download(target, from.address(), to.bytes());
  }
}

Tensor copy_on(Device device, const TensorView& tensor) {
  if (device == tensor.device()) return Tensor(tensor);
  Tensor copy = Tensor::uninitialized(tensor.dtype(), tensor.shape(), device);
  copy_with_devices(tensor, copy);
  return copy;
}

void fill_with_zeros(const TensorView& memory) {
  if (memory.size() == 0) return;
  void* const data = writable(memory).address();
  memory.device().is_cpu() ? void(std::memset(data, 0, memory.bytes()))
                           : driver_of(memory.device()).zero(data, memory.bytes());
}

void require_cpu(std::string_view function, std::string_view what, const TensorView& tensor) {
  if (tensor.device().is_cpu()) return;
  fail(function, "expected {} on the CPU, got memory on {}; optx::to copies it", what,
       to_string(tensor.device()));
}

void require_cpu(std::string_view function, const TreeView& tree) {
  if (last_driver == 0) return;
  for_each_present(Node(tree), [&](const Path& path, const Node& leaf) {
    const LeafContent content = leaf.content();
    const auto* sparse = std::get_if<RowSparseView>(&content);
    const TensorView* tensor = sparse != nullptr ? &sparse->values : std::get_if<TensorView>(&content);
    if (tensor != nullptr && !tensor->device().is_cpu()) require_cpu(function, path.quoted(), *tensor);
  });
}

void move_state(ErasedState state, Device device) {
  for (const StatePart& part : parts_of(state)) {
    for (const PartField& field : part.fields) {
      Tree* const tree = field.tree();
      if (tree == nullptr) continue;
      const bool keeps_books = !device.is_cpu() && !std::holds_alternative<Mirrored>(field.field);
      bool moves = false;
      for_each_tensor(*tree, [&](const Path&, const TensorView& tensor) {
        moves = moves || (tensor.device() != device && !(keeps_books && is_bookkeeping(tensor)));
      });
      if (moves) *tree = to(*tree, device);
    }
  }
}

}  // namespace detail

std::string to_string(Device device) { return device.is_cpu() ? "cpu" : detail::driver_of(device).name(); }

Tree to(const TreeView& tree, Device device) {
  using namespace detail;
  return map_leaves(Node(tree), [&](const Path&, const Node& leaf) -> Tree {
    const LeafContent content = leaf.content();
    if (const auto* dense = std::get_if<TensorView>(&content)) return copy_on(device, *dense);
    const auto* sparse = std::get_if<RowSparseView>(&content);
    if (sparse == nullptr) return absent;
    return RowSparse{copy_on(Device::cpu(), sparse->indices), copy_on(device, sparse->values),
                     sparse->num_rows};
  });
}

}  // namespace optx
