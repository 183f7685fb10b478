#include "tree/surroundings.hpp"

#include "tensor/memory.hpp"

#include <algorithm>

namespace optx::detail {

Surroundings& surroundings() {
  thread_local Surroundings own;
  return own;
}

Quantizer::Quantizer(Average kind) {
  const bool by_rows = surroundings().lazy_rows;
  dtype_ = kind == Average::any_sign ? (by_rows ? DType::q8_rows : DType::q8)
                                     : (by_rows ? DType::uq8_rows : DType::uq8);
  for (Quantizing* each = surroundings().quantizing; each != nullptr; each = each->outer) {
    each->has_average = true;
    std::unordered_set<PathHash>& outside = limits_.emplace_back(each->min_size, 0).second;
    if (each->mask == nullptr) continue;
    for (const ResolvedLeaves::Entry& entry : each->mask->entries) {
      if (!*static_cast<const bool*>(entry.value.get())) outside.insert(entry.path);
    }
  }
}

bool Quantizer::takes(PathHash path, const Shape& shape) const {
  return std::ranges::any_of(limits_, [&](const auto& limit) {
    return shape.count() >= limit.first && !limit.second.contains(path);
  });
}

bool wants_untouched_zeros() { return surroundings().untouched_zeros; }

}  // namespace optx::detail
