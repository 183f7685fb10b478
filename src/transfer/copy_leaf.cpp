#include "transfer/copy_leaf.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "state/dormant.hpp"
#include "tensor/elements.hpp"

namespace optx::detail {
namespace {

bool converts(const CarriedItem& from, const CarriedItem& to) {
  const DType dtype = to.values.dtype();
  return from.values.dtype() == dtype ||
         (is_float(element_dtype(dtype)) && is_float(element_dtype(from.values.dtype())));
}

bool declares_axes(const CarriedPart& part, const CarriedItem& item) {
  return part.facts().field_axes && !item.is_mirrored;
}

/// Without a word from its stage, a field follows the moved axes if it starts as the parameter does.
FieldAxes axes_of(const CarriedPart& part, const CarriedItem& item, const Shape& param, unsigned moved) {
  if (declares_axes(part, item)) return part.facts().field_axes(item.field, param);
  const auto rank = static_cast<std::size_t>(std::bit_width(moved));
  const Shape& own = item.values.shape();
  const bool follows = own.rank() >= rank && std::equal(own.begin(), own.begin() + rank, param.begin());
  return {follows ? (1U << rank) - 1 : 0};
}

/// The indices for the axes of one field.
class FieldMove {
 public:
  FieldMove(const FieldAxes& field, const MovedAxes& of_param) {
    for (std::size_t axis = 0, own = 0; axis < max_rank; ++axis) {
      if ((field.kept >> axis & 1U) != 0) axes[own++] = of_param[axis];
    }
    if (field.leading_flags == 0 || axes[0] == nullptr) return;
    flags_.resize(field.leading_flags);
    std::iota(flags_.begin(), flags_.end(), 0);
    for (const std::int64_t row : *axes[0])
      flags_.push_back(row < 0 ? -1 : row + static_cast<std::int64_t>(field.leading_flags));
    axes[0] = &flags_;
  }
  FieldMove(const FieldMove&) = delete;

  /// Whether it makes a field of the one shape into one of the other.
  bool leads(const Shape& old, const Shape& next) const {
    Shape resized;
    for (std::size_t axis = 0; axis < old.rank(); ++axis)
      resized.push_back(axes[axis] != nullptr ? axes[axis]->size() : old[axis]);
    return resized == next;
  }

  MovedAxes axes{};

 private:
  std::vector<std::int64_t> flags_;
};

/// `to` starts as the new parameter, and stays so wherever that differs from the old one.
void copy_where_unchanged(const TensorView& from, const TensorView& to, const LeafChange& change) {
  Tensor before(to);
  Tensor carried(to);
  copy_reindexed(*change.old_values, before, change.axes);
  copy_reindexed(from, carried, change.axes);
  if (!to.device().is_cpu()) return driver_of(to.device()).copy_where_equal(carried, to, before);
  const std::size_t width = size_of(to.dtype());
  char* const now = static_cast<char*>(writable(to).data());
  for (std::size_t at = 0; at < to.bytes(); at += width) {
    if (std::memcmp(now + at, static_cast<const char*>(before.data()) + at, width) == 0)
      std::memcpy(now + at, static_cast<const char*>(carried.data()) + at, width);
  }
}

struct Copy {
  CarriedItem* from;
  CarriedItem* to;
  FieldAxes axes;

  void run(const CarriedPart& part, const LeafChange& change) const {
    const bool is_copy = to->is_copy_of_params && !part.facts().starts_from_zero;
    if (is_copy && change.old_values && change.old_values->shape() == from->values.shape() &&
        !is_quantized(to->values.dtype())) {
      copy_where_unchanged(from->values, to->values, change);
    } else if (!is_dormant(from->values) || !to->values.device().is_cpu() || !is_all_zero(to->values)) {
      copy_reindexed(from->values, to->values,
                     FieldMove(axes, is_copy ? change.axes_of_copies : change.axes).axes);
    }
    from->used = to->used = true;
  }
};

}  // namespace

bool fits(const CarriedItem& from, const CarriedItem& to) {
  return from.field == to.field && from.values.shape() == to.values.shape() && converts(from, to);
}

void copy_item(CarriedItem& from, CarriedItem& to) {
  writable(to.values).copy_from(from.values);
  from.used = to.used = true;
}

LeafOutcome copy_leaf(CarriedPart& from, CarriedPart& to, PathHash path, const LeafChange& change) {
  const std::vector<std::size_t>& sources = from.leaves.at(path).items;
  const std::vector<std::size_t>& targets = to.leaves.at(path).items;
  const unsigned moved = change.moved();
  if (change.starts_fresh || moved != 0) {
    const bool is_mixed =
        std::ranges::any_of(targets, [&](std::size_t i) { return to.items[i].is_mix_of_rows; });
    if (is_mixed) return LeafOutcome::unrelated;
    // An average that starts from zero has no value for a new row, but starts a late leaf from its parameter.
    if (change.starts_fresh || (to.facts().starts_from_zero && change.adds_rows())) return LeafOutcome::reset;
  }

  std::vector<Copy> copies;
  for (const std::size_t target : targets) {
    CarriedItem& item = to.items[target];
    const FieldAxes axes = moved != 0 ? axes_of(to, item, change.new_shape, moved) : FieldAxes{};
    if (axes.leading_flags == 0 && (moved & ~axes.kept) != 0) continue;
    const FieldMove move(axes, change.axes);
    // Adafactor's factors change names when another axis becomes the longest.
    const auto source = std::ranges::find_if(sources, [&](std::size_t each) {
      const CarriedItem& old = from.items[each];
      if (old.used || moved == 0) return !old.used && fits(old, item);
      return (old.field == item.field || (declares_axes(from, old) && declares_axes(to, item))) &&
             axes_of(from, old, change.old_shape, moved) == axes && converts(old, item) &&
             move.leads(old.values.shape(), item.values.shape());
    });
    if (source == sources.end()) return moved != 0 ? LeafOutcome::reset : LeafOutcome::unrelated;
    copies.push_back({&from.items[*source], &item, axes});
  }
  for (const Copy& copy : copies) copy.run(to, change);
  return copies.empty() ? LeafOutcome::reset : LeafOutcome::copied;
}

}  // namespace optx::detail
