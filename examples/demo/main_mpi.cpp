// The training of main.cpp, with each batch and the optimizer's state split among MPI's ranks.

#include <fmt/format.h>

#include <optx/mpi.hpp>
#include <optx/optx.hpp>

#include "dataset.hpp"
#include "network.hpp"
#include "optimizer.hpp"
#include "options.hpp"
#include "progress.hpp"

namespace demo {
namespace {

// Weighted so that the mean over the ranks is the whole batch's, though their shares may differ in size.
std::pair<double, optx::Tree> share_of_gradients(const optx::Tree& params, const Examples& batch, int rank,
                                                 int ranks) {
  Examples share{.features = batch.features};
  for (std::size_t i = rank; i < batch.size(); i += ranks) share.add(batch.image(i), batch.labels[i]);
  if (share.size() == 0) return {0, optx::absent};
  const double weight = static_cast<double>(share.size()) * ranks / static_cast<double>(batch.size());
  const auto [loss, grads] = loss_and_gradients(params, share);
  return {weight * loss, optx::scale(grads, weight)};
}

void train_and_test(const Dataset& data, const Options& options, int rank, int ranks) {
  optx::Tree params = init_network(data.train.features, options.hidden, data.classes(), options.dtype);
  Batches batches(data.train, options.batch_size);
  const std::int64_t steps = options.epochs * batches.per_epoch();

  const optx::GradientTransformation inner = make_optimizer(options, steps);
  auto tx = optx::mpi::data_parallel(inner, MPI_COMM_WORLD, {.shard_state = true});
  optx::mpi::broadcast(params, MPI_COMM_WORLD);
  auto state = tx.init(params);

  Progress progress(options.epochs, batches.per_epoch());
  for (std::int64_t step = 0; step < steps; ++step) {
    auto [loss, grads] = share_of_gradients(params, batches.at(step), rank, ranks);
    tx.step(params, grads, state, {{"value", loss}});
    double total = 0;
    MPI_Reduce(&loss, &total, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) progress.report(step, total / ranks);
  }
  if (rank == 0) fmt::print("test accuracy: {:.1f}%\n", 100 * accuracy(params, data.test));
}

}  // namespace
}  // namespace demo

int main(int argc, char** argv) try {
  const demo::Options options = demo::parse_options(argc, argv);
  if (options.checkpoint) throw optx::Error("--checkpoint cannot be used with --ranks");
  const demo::Dataset data =
      options.data ? demo::load_idx(*options.data) : demo::load_digits(DEMO_DIGITS_FILE);
  int threading = 0;
  int rank = 0;
  int ranks = 1;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &threading);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  demo::train_and_test(data, options, rank, ranks);
  MPI_Finalize();
} catch (const std::exception& error) {
  fmt::print(stderr, "demo: {}\n", error.what());
  return 1;
}
