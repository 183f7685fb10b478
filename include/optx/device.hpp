// Where an array's memory lies. See docs/gpu.md.
#pragma once

#include <cstdint>
#include <string>

namespace optx {

/// The CPU, or a GPU that `cuda::device` gives.
class Device {
 public:
  /// The CPU.
  constexpr Device() = default;
  static constexpr Device cpu() { return {}; }

  constexpr bool is_cpu() const { return number_ == 0; }
  friend constexpr bool operator==(Device, Device) = default;

  /// For optx's own use.
  constexpr explicit Device(std::uint8_t number) : number_(number) {}

 private:
  friend constexpr std::uint8_t index_of(Device device) { return device.number_; }

  std::uint8_t number_ = 0;
};

/// As in "cpu" or "cuda:0".
std::string to_string(Device device);

}  // namespace optx
