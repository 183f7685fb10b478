#include "compose/optimizer.hpp"

#include "compose/named_states.hpp"

namespace optx::detail {

GradientTransformation optimizer(const std::string& name, FunctionRef<Links()> make) {
  try {
    return chain_called(name, make());
  } catch (const ArgumentError& error) {
    // The stage's name gives way to the one that the user called.
    const std::string message = error.what();
    throw ArgumentError(name + message.substr(message.find(':')), error.argument());
  }
}

GradientTransformation with_default_rate(const GradientTransformation& chain, std::size_t link,
                                         double (*factor)(const StateView&), bool Contents::*has_rate) {
  Definition whole = *definition_of(chain);
  whole.update = [=, links = whole.links](Updates& updates, ErasedState state) {
    std::size_t next = 0;
    links(updates, state, [&](std::string_view, const DefinitionPtr& each, Updates& seen, ErasedState own) {
      each->run(seen, own);
      if (next++ == link && !(scope_of(updates).later.*has_rate)) seen.scale(factor(StateView(state)));
    });
  };
  return GradientTransformation(std::make_shared<const Definition>(std::move(whole)));
}

}  // namespace optx::detail
