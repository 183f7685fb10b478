// The matrix optimizers in a child process: after a fork in mid-step, and with little memory.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <thread>

#include "optx/optx.hpp"
#include "support/catch.hpp"
#include "support/values.hpp"

// Null unless the program is built with a sanitizer.
extern "C" [[gnu::weak]] void __sanitizer_print_stack_trace();  // NOLINT

namespace optx::test {
namespace {

bool holds_in_child(const std::function<bool()>& condition) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    try {
      _exit(condition() ? 0 : 1);
    } catch (...) {
      _exit(2);
    }
  }
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

/// Lets the process map only this much more. False where such a limit is ignored, as in an emulator.
bool leave_megabytes(rlim_t megabytes) {
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlim_t bytes = pages * static_cast<rlim_t>(sysconf(_SC_PAGESIZE)) + (megabytes << 20);
  rlimit limit{bytes, bytes};
  return pages > 0 && setrlimit(RLIMIT_AS, &limit) == 0 && getrlimit(RLIMIT_AS, &limit) == 0 &&
         limit.rlim_cur == bytes;
}

bool is_refused(const std::function<void()>& call, const std::string& option) {
  try {
    call();
  } catch (const Error& error) {
    const std::string message = error.what();
    return std::ranges::all_of(
        std::vector<std::string>{"'table'", " bytes", option},
        [&](const std::string& part) { return message.find(part) != std::string::npos; });
  }
  return false;
}

TEST_CASE("a child that is forked while another thread steps Muon takes its own steps") {
  if (skipped_if(&__sanitizer_print_stack_trace != nullptr,
                 "a sanitizer's own locks do not survive this fork"))
    return;
  const ThreadCount one(1);
  const GradientTransformation tx = muon(0.1);
  const Tree grads = uniform({40, 40}, 1);
  const auto update = [&] { return tx.update(grads, tx.init(grads), grads).first; };
  const Tree expected = update();
  std::atomic<bool> is_done = false;
  std::thread other([&] {
    while (!is_done) update();
  });
  int stepped = 0;
  while (stepped < 100 && holds_in_child([&] { return update() == expected; })) ++stepped;
  is_done = true;
  other.join();
  CHECK(stepped == 100);
}

TEST_CASE("matrices that do not fit in memory are refused by name, and nothing changes") {
  if (skipped_without_lapack() ||
      skipped_if(!holds_in_child([] { return leave_megabytes(100); }), "memory cannot be limited here"))
    return;
  const Tree tall{{"bias", uniform({8}, 0)}, {"table", uniform({10000, 8}, 0)}};
  CHECK(holds_in_child([&] {
    return leave_megabytes(2000) && is_refused([&] { soap(1).init(tall); }, "max_precond_dim") &&
           is_refused([&] { shampoo(1, {.block_size = 10000}).init(tall); }, "block_size") &&
           describe(soap(1), tall).state_bytes > 800'000'000 &&
           state_bytes(soap(1, {.max_precond_dim = 9999}).init(tall)) > 0;
  }));

  const std::vector<std::pair<GradientTransformation, std::string>> subjects{
      {soap(1), "max_precond_dim"},
      {shampoo(1, {.start_preconditioning_step = 1}), "block_size"},
      {galore(1), "weight_dimension_numbers"}};
  const Tree square{{"table", uniform({1000, 1000}, 0)}};
  for (const auto& subject : subjects) {
    CAPTURE(subject.second);
    Tree params = square;
    State state = subject.first.init(params);
    const State before = state;
    CHECK(holds_in_child([&] {
      return leave_megabytes(16) &&
             is_refused([&] { subject.first.step(params, square, state); }, subject.second) &&
             state == before && params == square;
    }));
  }
}

}  // namespace
}  // namespace optx::test
