// One rank of mpi_benchmark: a data-parallel AdamW step beside a bare MPI_Allreduce and a local step.

#include <optx/mpi.hpp>
#include <optx/optimizers/adam.hpp>

#include "resnet50.hpp"
#include "standalone.hpp"

namespace {

void measure(bool quick) {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  auto shapes = bench::resnet50_shapes();
  if (quick) shapes.resize(30);
  optx::Tree params;
  optx::Tree grads;
  std::size_t count = 0;
  for (const optx::Shape shape : shapes) {
    params.push_back(optx::Tensor::full(optx::DType::f32, shape, 1));
    grads.push_back(optx::Tensor::full(optx::DType::f32, shape, 0.01 * (rank + 1)));
    count += shape.count();
  }

  // A call is over when it is over on all ranks.
  const auto stepper = [&](const optx::GradientTransformation& tx) -> std::function<void()> {
    return [&, tx, state = tx.init(params)]() mutable {
      tx.step(params, grads, state);
      MPI_Barrier(MPI_COMM_WORLD);
    };
  };
  std::vector<float> flat(count);
  const auto allreduce = [&] {
    MPI_Allreduce(MPI_IN_PLACE, flat.data(), static_cast<int>(count), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
  };
  const optx::GradientTransformation inner = optx::adamw(1e-3);
  const std::vector<std::function<void()>> calls{
      allreduce, stepper(inner), stepper(optx::mpi::data_parallel(inner, MPI_COMM_WORLD)),
      stepper(optx::mpi::data_parallel(inner, MPI_COMM_WORLD, {.shard_state = true}))};
  bench::median_seconds(2, calls);
  const std::vector<double> seconds = bench::median_seconds(quick ? 3 : 15, calls);
  if (rank != 0) return;

  const std::string task =
      quick ? "AdamW on 2 ranks, ResNet-50's first layers" : "AdamW on 2 ranks, ResNet-50";
  bench::print_row(task, "bare MPI_Allreduce, ms", 1e3 * seconds[0]);
  bench::print_row(task, "local step, ms", 1e3 * seconds[1]);
  const double floor = seconds[0] + seconds[1];
  const std::string target = quick ? "" : "at most 1.25";
  bench::print_row(task, "replicated step / their sum", seconds[2] / floor, target);
  bench::print_row(task, "sharded step / their sum", seconds[3] / floor, target);
}

}  // namespace

int main(int argc, char** argv) {
  int threading = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &threading);
  measure(bench::is_quick(argc, argv));
  MPI_Finalize();
}
