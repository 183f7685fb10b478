#include "input.hpp"
#include "optx/config.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  for (const char* extension : {".yaml", ".json"}) {
    fuzz::succeeds([&] {
      const optx::Config config = optx::load_config(fuzz::File(fuzz::text_of(data, size), extension).path);
      fuzz::succeeds([&] { optx::parse_config(config.to_yaml()); });
      fuzz::succeeds([&] { optx::parse_config(config.to_json()); });
      fuzz::succeeds([&] { config.over(config).resolved().to_yaml(); });
      fuzz::succeeds([&] { optx::build_learning_rate(config)(1000); });
      optx::build_optimizer(config);
    });
  }
  return 0;
}
