#include "tensor/devices.hpp"

#include <atomic>
#include <cstring>

#include "optx/state.hpp"
#include "optx/tree_math.hpp"
#include "support/fail.hpp"
#include "tensor/elements.hpp"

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

bool has_devices() { return last_driver != 0; }

Driver& driver_of(Device device) {
  Driver* const driver = drivers[index_of(device)];
  if (driver == nullptr) fail("Device", "expected one that optx gave, got the number {}", index_of(device));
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

}  // namespace detail

std::string to_string(Device device) { return device.is_cpu() ? "cpu" : detail::driver_of(device).name(); }

}  // namespace optx
