#include "transfer/set_rates.hpp"

#include <cmath>
#include <sstream>

#include "io/safetensors/header.hpp"
#include "support/messages.hpp"
#include "transfer/flat_state.hpp"

namespace optx::detail {
namespace {

constexpr const char* kSetRatesKey = "optx.set_rates";

SetRate parse_set_rate(std::string_view where, const std::string& text) {
  SetRate set{.is_restored = true};
  std::istringstream numbers(text);
  numbers.imbue(std::locale::classic());
  numbers >> set.of_group.from >> set.of_group.to >> set.of_all.from >> set.of_all.to >> set.own >> set.step;
  if (!numbers || !std::isfinite(set.of_group.to / set.of_group.from) ||
      !std::isfinite(set.of_all.to / set.of_all.from))
    fail_damaged(where, "expected the six numbers of a rate that was set, got {}", in_quotes(text));
  return set;
}

}  // namespace

Metadata saved_rates(std::string_view where, const StateView& state) {
  Metadata rates;
  for (const StatePart& part : parts_of(erased_state(state))) {
    if (part.ledger() == nullptr || !part.ledger()->set_rate) continue;
    const SetRate& set = *part.ledger()->set_rate;
    rates[name_of(part)] = fmt::format("{} {} {} {} {} {}", set.of_group.from, set.of_group.to,
                                       set.of_all.from, set.of_all.to, set.own, set.step);
  }
  return rates.empty() ? Metadata() : Metadata{{kSetRatesKey, json_object(where, rates)}};
}

PendingRates::PendingRates(std::string_view where, const Metadata& metadata, const StateRef& state) {
  const Metadata rates = read_object(where, metadata, kSetRatesKey);
  for (const StatePart& part : parts_of(erased_state(state))) {
    if (part.ledger() == nullptr) continue;
    const auto text = rates.find(name_of(part));
    rates_.emplace_back(part.ledger(), text != rates.end()
                                           ? std::optional(parse_set_rate(where, text->second))
                                           : std::nullopt);
  }
}

void PendingRates::write() const {
  for (const auto& [ledger, rate] : rates_) {
    ledger->set_rate = rate;
    ledger->samples.digest = 0;  // The samples are of the run that the restore has ended.
  }
}

}  // namespace optx::detail
