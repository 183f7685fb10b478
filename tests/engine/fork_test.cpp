#include <sys/wait.h>
#include <unistd.h>

#include "optx/optimizers/sgd.hpp"
#include "support/catch.hpp"
#include "support/values.hpp"

namespace optx::test {

TEST_CASE("a child that is forked after threads have run takes its steps, and so does its parent") {
  const ThreadCount two(2);
  const Tree ones = Tensor::full(DType::f32, {1 << 17}, 1);
  const auto steps = [&] { return train(sgd(1), ones, {ones}) == zeros_like(ones); };
  CHECK(steps());
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    alarm(60);
    _exit(steps() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(steps());
}

}  // namespace optx::test
