#include "parallel/team.hpp"

#include <algorithm>
#include <cstdlib>

#include "optx/runtime.hpp"
#include "parallel/cpu_quota.hpp"
#include "support/arguments.hpp"
#include "system/system.hpp"

#ifdef _OPENMP
#include <omp.h>
#else
#include <atomic>
#include <charconv>
#include <condition_variable>
#include <cstring>
#include <mutex>
#include <system_error>
#include <thread>
#endif

namespace optx::detail {

#ifdef _OPENMP

namespace {

#ifndef KMP_VERSION_MAJOR  // LLVM's OpenMP sees to this itself.
// A child inherits GNU OpenMP's record of its idle threads but not the threads, and would wait for them for
// ever. So they end before a fork, and both processes start new ones when they next need them.
[[maybe_unused]] const bool kHandlesForks =
    (os::on_fork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr), true);
#endif

void set_team_size(int threads) { omp_set_num_threads(threads); }

}  // namespace

std::size_t team_size() {
  static const std::optional<std::size_t> quota =
      std::getenv("OMP_NUM_THREADS") == nullptr ? cpu_quota() : std::nullopt;
  static const int processors = omp_get_num_procs();
  const int threads = omp_get_max_threads();
  return std::min({static_cast<std::size_t>(threads), kMaxThreads,
                   threads == processors ? quota.value_or(SIZE_MAX) : SIZE_MAX});
}

bool is_in_team() { return omp_in_parallel() != 0; }

void run_team(FunctionRef<void(std::size_t)> work) {
  // The whole team starts even if some have no work: GNU OpenMP would end those that a smaller one left out.
#pragma omp parallel num_threads(team_size())
  work(static_cast<std::size_t>(omp_get_thread_num()));
}

#else

namespace {

thread_local bool in_team = false;

/// It is never destroyed, so its threads need no ending.
class Pool {
 public:
  /// It serves one caller at a time. Another works alone, as the CPUs are busy anyway.
  void run(std::size_t threads, FunctionRef<void(std::size_t)> work) {
    std::unique_lock lock(mutex_);
    if (work_ != nullptr) return lock.unlock(), work(0);
    try {
      for (; helpers_ + 1 < threads; ++helpers_) std::thread(&Pool::help, this).detach();
    } catch (const std::system_error&) {
      threads = helpers_ + 1;  // The system has no more to give.
    }
    work_ = &work;
    next_ = 1;
    wanted_ = threads;
    lock.unlock();
    has_work_.notify_all();
    work(0);
    lock.lock();
    wanted_ = 0;  // One that wakes only now would find nothing left.
    is_done_.wait(lock, [&] { return working_ == 0; });
    work_ = nullptr;
  }

 private:
  [[noreturn]] void help() {
    in_team = true;
    for (std::unique_lock lock(mutex_);;) {
      has_work_.wait(lock, [&] { return next_ < wanted_; });
      const std::size_t thread = next_++;
      ++working_;
      lock.unlock();
      (*work_)(thread);
      lock.lock();
      if (--working_ == 0) is_done_.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable is_done_;
  const FunctionRef<void(std::size_t)>* work_ = nullptr;
  std::size_t helpers_ = 0;
  std::size_t next_ = 0;
  std::size_t wanted_ = 0;
  std::size_t working_ = 0;
};

/// A child of a fork has none of its parent's threads, and so starts a pool of its own.
Pool*& pool() {
  static Pool* instance = (os::on_fork(nullptr, [] { pool() = new Pool; }), new Pool);
  return instance;
}

std::size_t usual_size() {
  std::size_t asked = 0;
  if (const char* text = std::getenv("OMP_NUM_THREADS"))
    std::from_chars(text, text + std::strlen(text), asked);
  const std::size_t processors = std::max(std::thread::hardware_concurrency(), 1U);
  return asked > 0 ? asked : std::min(processors, cpu_quota().value_or(SIZE_MAX));
}

std::atomic<std::size_t>& size() {
  static std::atomic<std::size_t> threads{usual_size()};
  return threads;
}

void set_team_size(int threads) { size() = static_cast<std::size_t>(threads); }

}  // namespace

std::size_t team_size() { return std::min(size().load(), kMaxThreads); }

bool is_in_team() { return in_team; }

void run_team(FunctionRef<void(std::size_t)> work) {
  if (in_team) return work(0);
  in_team = true;
  pool()->run(team_size(), work);
  in_team = false;
}

#endif

}  // namespace optx::detail

namespace optx {

int num_threads() { return static_cast<int>(detail::team_size()); }

void set_num_threads(int threads) {
  detail::Arguments("set_num_threads").at_least("threads", threads, 1);
  detail::set_team_size(std::min(threads, static_cast<int>(detail::kMaxThreads)));
}

}  // namespace optx
