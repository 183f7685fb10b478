#include <algorithm>
#include <vector>

#include "mpi/ranks.hpp"
#include "optx/mpi.hpp"
#include "support/fail.hpp"
#include "tensor/devices.hpp"
#include "tensor/elements.hpp"
#include "tree/node.hpp"

namespace optx::mpi {

using namespace detail;

void broadcast(const TreeRef& tree, MPI_Comm comm, int root) {
  constexpr std::size_t kPieceBytes = std::size_t{1} << 20;
  const Ranks ranks("mpi::broadcast", comm);
  std::vector<std::string> lines;
  ranks.run_collectively([&] {
    if (root < 0 || root >= ranks.count())
      fail(ranks.function(), "expected a root in [0, {}), got {}", ranks.count(), root);
    for_each_leaf(Node(tree), [&](const Path& path, const Node& leaf) {
      if (leaf.kind() == TreeKind::row_sparse)
        fail(ranks.function(), "expected a dense leaf at {}, got a row-sparse one", path.quoted());
    });
    require_cpu(ranks.function(), tree);
    lines = list_leaves(tree);
    lines.insert(lines.begin(), fmt::format("the root {}", root));
  });
  ranks.require_same(lines);

  // Values travel in row-major order, since the ranks' strides may differ.
  std::vector<char> piece(kPieceBytes);
  for_each_tensor(tree, [&](const Path&, const TensorView& leaf) {
    const TensorView tensor =
        is_quantized(leaf.dtype()) ? TensorView(leaf.data(), DType::u8, {leaf.bytes()}) : leaf;
    const std::size_t value_bytes = size_of(tensor.dtype());
    for (std::size_t first = 0; first < tensor.size(); first += kPieceBytes / value_bytes) {
      const std::size_t count = std::min(kPieceBytes / value_bytes, tensor.size() - first);
      if (ranks.own() == root) gather(tensor, first, count, piece.data());
      ranks.require_success(
          MPI_Bcast(piece.data(), static_cast<int>(count * value_bytes), MPI_BYTE, root, comm));
      if (ranks.own() != root) scatter(tensor, first, count, piece.data());
    }
  });
}

}  // namespace optx::mpi
