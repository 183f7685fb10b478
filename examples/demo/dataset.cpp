#include "dataset.hpp"

#include <algorithm>
#include <numeric>
#include <random>

namespace demo {

void Examples::add(std::span<const float> new_image, std::uint8_t label) {
  pixels.insert(pixels.end(), new_image.begin(), new_image.end());
  labels.push_back(label);
}

std::size_t Dataset::classes() const {
  return std::size_t{1} + std::max(std::ranges::max(train.labels), std::ranges::max(test.labels));
}

Batches::Batches(const Examples& examples, std::size_t batch_size)
    : examples_(examples), batch_size_(batch_size), order_(examples.size()) {}

std::int64_t Batches::per_epoch() const {
  return static_cast<std::int64_t>((order_.size() + batch_size_ - 1) / batch_size_);
}

Examples Batches::at(std::int64_t step) {
  if (const std::int64_t epoch = step / per_epoch(); epoch != shuffled_epoch_) {
    std::iota(order_.begin(), order_.end(), 0);
    std::shuffle(order_.begin(), order_.end(), std::mt19937_64(epoch));
    shuffled_epoch_ = epoch;
  }
  const std::size_t first = step % per_epoch() * batch_size_;
  Examples batch{.features = examples_.features};
  for (std::size_t i = first; i < std::min(first + batch_size_, order_.size()); ++i) {
    batch.add(examples_.image(order_[i]), examples_.labels[order_[i]]);
  }
  return batch;
}

}  // namespace demo
