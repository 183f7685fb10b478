// The CPU's back end, given passes directly.
#include "engine/backend.hpp"

#include "engine/rules.hpp"
#include "stages/rules.hpp"
#include "support/catch.hpp"
#include "support/values.hpp"

namespace optx::detail {
namespace {

TEST_CASE("how leaves share tiles changes no bit of a result, a sum or a random number") {
  const NoiseRule noise{.deviation = 1};
  const Operand update{0, {DType::f32, Layout::update}};
  const Stage stages[] = {{.kernels = &builtin_kernels<NoiseRule>(), .constants = &noise, .seed = 7},
                          {.kind = Stage::Kind::sum, .result = 2, .operands = {&update, 1}}};
  const Storage floats{DType::f32, Layout::contiguous};
  const Pass pass{{0, floats}, stages, Operand{1, floats}};
  const Job job{.passes = {&pass, 1}};

  const auto results_with = [&](bool one_by_one) {
    Tree results;
    std::vector<Tensor> inputs;
    std::vector<Extent> leaves;
    std::vector<Cell> columns[3];
    const std::size_t counts[] = {3, 64, 300, 200, 16, 1, 4096, 777};
    WideFloat sums[std::size(counts)];
    inputs.reserve(std::size(counts));
    for (std::uint32_t i = 0; i < std::size(counts); ++i) {
      results.push_back(Tensor::zeros(DType::f32, {counts[i]}));
      Tensor& input = inputs.emplace_back(test::uniform({counts[i]}, i));
      leaves.push_back({i, 0, counts[i], &input.shape(), nullptr, i});
      columns[0].push_back({input.data(), &input.view()});
      columns[1].push_back({results[i].tensor().data(), nullptr});
      columns[2].push_back({&sums[i], nullptr});
    }
    std::vector<Task> tasks(one_by_one ? leaves.size() : 1);
    for (std::size_t i = 0; i < tasks.size(); ++i)
      tasks[i] = {{i, 0}, {one_by_one ? i + 1 : leaves.size(), 0}};
    Cell* const table[] = {columns[0].data(), columns[1].data(), columns[2].data()};
    make_cpu_backend()->run({.jobs = {&job, 1}, .leaves = leaves, .tasks = tasks}, table);
    for (const WideFloat sum : sums) results.push_back(static_cast<double>(sum));
    return results;
  };
  const Tree shared = results_with(false);
  CHECK(test::identical_bits(shared, results_with(true)));
  CHECK(shared[std::size_t{8 + 6}].tensor().item() ==
        Approx(dot(shared[std::size_t{6}], shared[std::size_t{6}])));
}

}  // namespace
}  // namespace optx::detail
