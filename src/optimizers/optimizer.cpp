#include "optimizers/optimizer.hpp"

#include "transforms/named_states.hpp"

namespace optx::detail {

GradientTransformation optimizer(const std::string& name, FunctionRef<Links()> make) {
  try {
    return chain_called(name, make());
  } catch (const ArgumentError& error) {
    // The stage's name gives way to the one that the user called.
    const std::string message = error.what();
    throw ArgumentError(name + message.substr(message.find(':')), error.argument());
  }
}

}  // namespace optx::detail
