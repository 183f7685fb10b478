#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace optx {

/// The base of every exception that optx throws. The message names the function, the leaf or line, what
/// was expected and what came.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An argument of a factory is NaN or out of range.
class ArgumentError : public Error {
 public:
  ArgumentError(const std::string& message, std::string argument)
      : Error(message), argument_(std::move(argument)) {}

  /// The argument's name, such as "b1".
  const std::string& argument() const { return argument_; }

 private:
  std::string argument_;
};

}  // namespace optx
