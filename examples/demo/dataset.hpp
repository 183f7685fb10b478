#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace demo {

/// Labelled images. `pixels` holds one row of `features` values from 0 to 1 for each label.
struct Examples {
  std::size_t features = 0;
  std::vector<float> pixels = {};
  std::vector<std::uint8_t> labels = {};

  std::size_t size() const { return labels.size(); }
  std::span<const float> image(std::size_t row) const { return {&pixels[row * features], features}; }
  void add(std::span<const float> new_image, std::uint8_t label);
};

struct Dataset {
  Examples train;
  Examples test;

  /// One more than the largest label.
  std::size_t classes() const;
};

/// Reads rows of 64 pixels from 0 to 16 and a label, and holds out every fifth row for the test.
Dataset load_digits(const std::string& file);

/// Reads {train,t10k}-{images-idx3,labels-idx1}-ubyte.gz, each of at most 1 GiB when unpacked.
Dataset load_idx(const std::string& folder);

/// Shuffles the examples anew for each epoch. A batch depends only on the number of its step.
class Batches {
 public:
  Batches(const Examples& examples, std::size_t batch_size);

  std::int64_t per_epoch() const;
  Examples at(std::int64_t step);

 private:
  const Examples& examples_;
  std::size_t batch_size_;
  std::int64_t shuffled_epoch_ = -1;
  std::vector<std::size_t> order_;
};

}  // namespace demo
