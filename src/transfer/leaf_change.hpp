// How a parameter has changed, and which arrays of a state can follow it.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "optx/detail/function_ref.hpp"
#include "optx/transfer.hpp"
#include "state/ledger.hpp"
#include "tensor/devices.hpp"

namespace optx::detail {

/// The change of one parameter. It borrows the remaps that it is given.
struct LeafChange {
  /// The leaf is excluded, or its rows have moved and no state knows its shape.
  bool starts_fresh = false;
  Shape old_shape{};
  Shape new_shape{};
  /// A bit for each axis that the options name, even if they leave its rows where they are.
  unsigned named = 0;
  MovedAxes axes{};
  /// For copies of the parameters: `axes`, without the rows that are known to have new values.
  MovedAxes axes_of_copies{};
  std::optional<TensorView> old_values{};
  /// The first that a remap has given.
  const Fill* fill = nullptr;
  /// The indices of the axes that only grow.
  std::vector<std::shared_ptr<const std::vector<std::int64_t>>> grown{};

  /// Refuses a remap that does not lead from the old shape to the new one. `checked_rows` is the old extent
  /// that its indices are known to fit, which spares the leaves that share them a further search.
  void add(std::string_view where, const LeafRemap& remap, std::optional<std::size_t>& checked_rows);
  /// Refuses shapes that differ on an axis that no remap has named.
  void require_explained(std::string_view where) const;
  /// Gives an axis its indices, unless they leave every row where it is. The shapes are set first.
  void move_axis(std::size_t axis, const std::vector<std::int64_t>& indices);
  /// A bit for each axis that has indices.
  unsigned moved() const;
  /// Whether some row is new, or shares its old row with another.
  bool adds_rows() const;
  /// The parameter's axes that an array of these shapes has, if the shapes tell.
  std::optional<FieldAxes> axes_by_shape(const Shape& old, const Shape& next) const;
};

/// For each axis of a field that has these axes of its parameter, that axis's indices.
MovedAxes kept_axes(unsigned kept, const MovedAxes& of_param);

/// Calls `visit(first, later)` for each new row that comes from the same old row as an earlier one.
void for_each_twin(const std::vector<std::int64_t>& indices, std::size_t old_rows,
                   FunctionRef<void(std::size_t, std::size_t)> visit);

/// The axes of `shape` whose bit is set in `kept`.
Shape kept_shape(unsigned kept, const Shape& shape);

}  // namespace optx::detail
