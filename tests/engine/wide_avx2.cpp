// Built with -mavx2. It is linked last and holds only the kernels, so that the program runs on older CPUs
// too.
#include "engine/wide_rule.hpp"

namespace optx::test {

void map_with_avx2(Updates& updates) { updates.map(RootAndWidth<1>{}); }

}  // namespace optx::test
