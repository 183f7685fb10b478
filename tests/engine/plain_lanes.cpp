// Built with the lanes of a compiler that has no vector types, such as Microsoft's.
#define OPTX_LANE_BYTES 0

#include "engine/wide_rule.hpp"

namespace optx::test {

void map_with_plain_lanes(Updates& updates) {
  static_assert(Lanes<float>::size == 1);
  updates.map([](auto g) {
    return where(!(g > 0.0) && (g > -5.0 || g < -100.0), sqrt(abs(g)),
                 fma(sign(g), max(g, 2.0), -min(g, 1.0)));
  });
}

}  // namespace optx::test
