#include "mpi/ranks.hpp"

#include <algorithm>

#include "optx/tree_file.hpp"
#include "support/arguments.hpp"
#include "support/fail.hpp"
#include "tree/node.hpp"

namespace optx::detail {
namespace {

/// Marks an error that is thrown on all ranks at once, so that none has to tell the others.
struct KnownToAll {};

template <class Base>
struct Shared : Base, KnownToAll {
  using Base::Base;
};
using SharedError = Shared<Error>;

std::string_view activity(Purpose purpose) {
  constexpr std::string_view kActivities[] = {
      "starting or ending a call", "comparing trees",     "averaging the value",
      "comparing weights",         "averaging gradients", "averaging the results of value_fn",
      "adding up a norm",          "sharing updates"};
  return kActivities[static_cast<int>(purpose)];
}

}  // namespace

struct Ranks::GatherRecord {
  Sums sums{};
  std::uint64_t signature = 0;
  Purpose purpose = Purpose::verdict;
  bool refused = false;
  bool file_is_damaged = false;
};

Ranks::Ranks(std::string_view function, MPI_Comm comm) : function_(function), comm_(comm) {
  int started = 0;
  int ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  if (started == 0 || ended != 0) fail(function, "must be called between MPI_Init and MPI_Finalize");
  if (comm == MPI_COMM_NULL) Arguments(function).refuse("comm", "a communicator", "MPI_COMM_NULL");
  int joins_two_groups = 0;
  require_success(MPI_Comm_test_inter(comm, &joins_two_groups));
  if (joins_two_groups != 0) Arguments(function).refuse("comm", "one group of ranks", "an intercommunicator");
  require_success(MPI_Comm_rank(comm, &own_));
  require_success(MPI_Comm_size(comm, &count_));
}

void Ranks::require_success(int code) const {
  if (code == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING] = {};
  int length = 0;
  MPI_Error_string(code, text, &length);
  // Nothing more can be sent, so the others are not told.
  throw SharedError(fmt::format("{}: MPI failed on rank {}: {}", function_, own_, text));
}

std::string Ranks::text_of(int root, std::string text) const {
  int length = static_cast<int>(text.size());
  require_success(MPI_Bcast(&length, 1, MPI_INT, root, comm_));
  text.resize(static_cast<std::size_t>(length));
  require_success(MPI_Bcast(text.data(), length, MPI_CHAR, root, comm_));
  return text;
}

std::vector<std::string> Ranks::lines_of(int root, const std::vector<std::string>& lines) const {
  std::string joined;
  for (const std::string& line : lines) joined += fmt::format("{}:{}", line.size(), line);
  joined = text_of(root, std::move(joined));
  std::vector<std::string> received;
  for (std::size_t next = 0; next < joined.size(); next += received.back().size()) {
    const std::size_t start = std::exchange(next, joined.find(':', next) + 1);
    received.push_back(joined.substr(next, std::stoul(joined.substr(start, next - start))));
  }
  return received;
}

const std::vector<Ranks::GatherRecord>& Ranks::gather(const GatherRecord& own, const char* refusal) const {
  thread_local std::vector<GatherRecord> all;
  all.resize(static_cast<std::size_t>(count_));
  require_success(MPI_Allgather(&own, sizeof(own), MPI_BYTE, all.data(), sizeof(own), MPI_BYTE, comm_));
  for (int rank = 0; rank < count_; ++rank) {
    if (!all[rank].refused) continue;
    const std::string message = fmt::format("{} (on rank {})", text_of(rank, refusal), rank);
    if (all[rank].file_is_damaged) throw Shared<DamagedFileError>(message);
    throw SharedError(message);
  }
  for (int rank = 1; rank < count_; ++rank) {
    if (all[rank].purpose == all[0].purpose) continue;
    throw SharedError(fmt::format(
        "{}: rank {} is {} while rank 0 is {}; all must make the same calls, so a wrapper that may skip a "
        "step belongs inside data_parallel",
        function_, rank, activity(all[rank].purpose), activity(all[0].purpose)));
  }
  return all;
}

Sums Ranks::all_gather(Purpose purpose, const Sums& sums, std::uint64_t signature) const {
  const std::vector<GatherRecord>& all = gather({sums, signature, purpose}, "");
  Sums totals{};
  for (int rank = 0; rank < count_; ++rank) {
    if (all[rank].signature != all[0].signature) {
      throw SharedError(fmt::format("{}: rank {} is {} with other leaves or extra arguments than rank 0",
                                    function_, rank, activity(purpose)));
    }
    std::transform(totals.begin(), totals.end(), all[rank].sums.begin(), totals.begin(), std::plus<>());
  }
  return totals;
}

bool Ranks::have_same(Purpose purpose, std::uint64_t digest) const {
  return std::ranges::all_of(gather({.signature = digest, .purpose = purpose}, ""),
                             [&](const GatherRecord& each) { return each.signature == digest; });
}

void Ranks::take_largest(std::span<std::int64_t> numbers) const {
  require_success(MPI_Allreduce(MPI_IN_PLACE, numbers.data(), static_cast<int>(numbers.size()), MPI_INT64_T,
                                MPI_MAX, comm_));
}

void Ranks::check_errors(const std::exception* refusal) const {
  if (refusal == nullptr) return void(all_gather(Purpose::verdict));
  if (dynamic_cast<const KnownToAll*>(refusal) != nullptr) return;
  try {
    gather({.refused = true, .file_is_damaged = dynamic_cast<const DamagedFileError*>(refusal) != nullptr},
           refusal->what());
  } catch (const KnownToAll&) {
    if (dynamic_cast<const Error*>(refusal) != nullptr) throw;
  }
}

void Ranks::run_collectively(FunctionRef<void()> part) const {
  try {
    part();
  } catch (const std::exception& refusal) {
    check_errors(&refusal);
    throw;
  }
  check_errors(nullptr);
}

void Ranks::require_same(const std::vector<std::string>& lines, std::string_view advice) const {
  all_gather(Purpose::comparison);
  const std::vector<std::string> first = lines_of(0, lines);
  run_collectively([&] {
    if (lines == first) return;
    const auto [own, other] = std::mismatch(lines.begin(), lines.end(), first.begin(), first.end());
    fail(function_, "the ranks differ: rank {} has {} where rank 0 has {}{}", own_,
         own != lines.end() ? *own : "nothing more", other != first.end() ? *other : "nothing more", advice);
  });
}

std::vector<std::string> list_leaves(const TreeView& tree) {
  std::vector<std::string> lines;
  for_each_leaf(Node(tree), [&](const Path& path, const Node& leaf) {
    if (const std::optional<LeafType> type = type_of(leaf.content()))
      lines.push_back(
          fmt::format("{} as {}{}", path.quoted(), to_string(type->dtype), to_string(type->shape)));
  });
  return lines;
}

}  // namespace optx::detail
