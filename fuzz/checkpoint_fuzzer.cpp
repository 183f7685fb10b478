#include <algorithm>

#include "input.hpp"
#include "io/safetensors/writer.hpp"
#include "optx/chain.hpp"
#include "optx/checkpoint.hpp"
#include "optx/custom.hpp"
#include "optx/transforms/adam.hpp"
#include "optx/wrappers/quantized_state.hpp"

namespace {

/// As much of the state in tests/io/format-1.safetensors as a restore needs to match some tensors.
struct OwnState {
  std::int64_t count = 0;
  optx::Tensor history = optx::Tensor::zeros(optx::DType::f64, {2});
  OPTX_STATE(OwnState, count, history)
};

/// The run of seeds/checkpoint/format-2.safetensors, which has missed steps and a layout, and of
/// quantized.safetensors. It must go on.
void resume(const std::filesystem::path& path, const optx::GradientTransformation& moments) {
  const auto copy = [](const optx::TreeView& tree) { return tree.to_tree(); };
  const auto tx = optx::chain(moments, optx::snapshot("seen", copy));
  const optx::Tree start{{"a", 1.0F}, {"b", 2.0F}};
  optx::Tree params = start;
  auto state = tx.init(params);
  if (fuzz::succeeds([&] { optx::restore_checkpoint(path, params, state, {.allow_missing = true}); })) {
    fuzz::succeeds([&] { tx.step(params, start, state); });
  } else {
    fuzz::require(params == start && optx::StateView(state) == tx.init(start));
  }
}

void read(const std::filesystem::path& path) {
  resume(path, optx::scale_by_adam());
  resume(path, optx::quantized_state(optx::scale_by_adam(), {.min_size = 0}));
  fuzz::succeeds([&] { optx::load_tree(path); });
  fuzz::succeeds([&] { optx::load_tree(path, {.only = {"params"}}); });

  const optx::Tree start{{"layers", optx::Tree::list({std::vector<float>{7, 8}})}, {"seen", 9}};
  optx::Tree params = start;
  std::tuple<OwnState> state;
  const bool restored = fuzz::succeeds([&] {
    optx::restore_checkpoint(path, params, state, {.allow_missing = true, .allow_unexpected = true});
  });
  fuzz::require(restored || (params == start && std::get<0>(state).count == 0));
}

/// The file with checksums that match, so that mutations also reach the code behind them.
std::string with_true_checksums(const std::filesystem::path& path, std::string_view bytes) {
  using namespace optx::detail;
  FileHeader header = read_header(InputFile("fuzz", path));
  const std::string_view data = bytes.substr(header.data_start);
  Checksums checksums;
  for (const TensorEntry& tensor : header.tensors) {
    const std::uint64_t first_block =
        checksum(data.data() + tensor.offset, std::min(tensor.bytes, kBlockBytes));
    checksums.emplace_back(blocks_in(tensor.bytes), first_block);
  }
  add_checksums(header.tensors, checksums, header.metadata);
  return format_header("fuzz", header.tensors, header.metadata) + std::string(data);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view bytes = fuzz::text_of(data, size);
  const fuzz::File file(bytes, ".safetensors");
  read(file.path);
  fuzz::succeeds([&] { read(fuzz::File(with_true_checksums(file.path, bytes), ".mended").path); });
  fuzz::succeeds([&] { optx::load_tree(fuzz::File(bytes, ".index.json").path); });
  return 0;
}
