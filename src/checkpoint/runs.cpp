#include "checkpoint/runs.hpp"

#include <map>
#include <mutex>
#include <set>

namespace optx::detail {
namespace {

using RunInFolder = std::pair<std::filesystem::path, std::string>;

struct KnownRuns {
  std::mutex mutex;
  std::map<RunInFolder, RunUse> uses;
  std::set<std::string> restored;
  std::optional<RunUse> last_save;
};

// Never destroyed, since a program may save at any point of its exit.
KnownRuns& known_runs() {
  static auto* const instance = new KnownRuns;
  return *instance;
}

RunInFolder run_in(const std::filesystem::path& folder, const std::string& run) {
  std::error_code error;
  const std::filesystem::path real = std::filesystem::canonical(folder.empty() ? "." : folder, error);
  return {error ? folder : real, run};
}

}  // namespace

void note_restore(const std::filesystem::path& folder, const std::string& run) {
  const RunInFolder key = run_in(folder, run);
  KnownRuns& known = known_runs();
  const std::lock_guard lock(known.mutex);
  known.uses.insert_or_assign(key, RunUse{run, true});
  if (!run.empty()) known.restored.insert(run);
}

void note_save(const std::filesystem::path& folder, const RunUse& use) {
  const RunInFolder key = run_in(folder, use.run);
  KnownRuns& known = known_runs();
  const std::lock_guard lock(known.mutex);
  known.uses.insert_or_assign(key, use);
  known.last_save = use;
}

std::optional<RunUse> use_of_run(const std::filesystem::path& folder, const std::string& run) {
  const RunInFolder key = run_in(folder, run);
  KnownRuns& known = known_runs();
  const std::lock_guard lock(known.mutex);
  if (const auto found = known.uses.find(key); found != known.uses.end()) return found->second;
  return known.restored.contains(run) ? std::optional(RunUse{run, true}) : std::nullopt;
}

std::optional<RunUse> last_save() {
  const std::lock_guard lock(known_runs().mutex);
  return known_runs().last_save;
}

}  // namespace optx::detail
