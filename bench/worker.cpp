#include "worker.hpp"

#include <chrono>
#include <iostream>
#include <sstream>
#include <stdexcept>

namespace bench {
namespace {

std::vector<Shape> read_shapes(std::istream& words) {
  std::vector<Shape> shapes;
  for (std::string word; words >> word;) {
    Shape& shape = shapes.emplace_back();
    std::istringstream sizes(word);
    for (std::string size; std::getline(sizes, size, 'x');) shape.push_back(std::stoul(size));
  }
  return shapes;
}

double seconds_for(const Step& step, long count, const std::function<void()>& finish) {
  const auto start = std::chrono::steady_clock::now();
  for (long i = 0; i < count; ++i) step();
  if (finish) finish();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

void serve(const std::string& version, const StepFactory& make_step, const std::function<void()>& finish) {
  std::cout << std::unitbuf << version << '\n';
  Step step;
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    std::string command;
    std::string argument;
    words >> command >> argument;
    if (command == "load") {
      step = nullptr;  // Frees the old trees before the new ones are made.
      step = make_step(argument, read_shapes(words));
      if (finish) finish();
      std::cout << (step ? "ready" : "none") << '\n';
    } else if (command == "time") {
      std::cout << seconds_for(step, std::stol(argument), finish) << '\n';
    } else {
      throw std::invalid_argument("expected load or time, got " + command);
    }
  }
}

}  // namespace bench
