#include "engine/arena.hpp"

#include "support/catch.hpp"

namespace optx::test {

#ifdef __SANITIZE_ADDRESS__
TEST_CASE("AddressSanitizer sees what an arena has handed out") {
  detail::Arena arena;
  char* const data = arena.array<char>(20).data();
  CHECK(__asan_region_is_poisoned(data, 64) == data + 20);
  arena.reset();
  CHECK(__asan_address_is_poisoned(data) == 1);
}
#endif

}  // namespace optx::test
