#include <limits>

#include "support/support.h"

namespace parton::test {
namespace {

TEST_CASE("an arena too large to address is refused", "[partition]") {
  const std::vector<BufferLifetime> buffers{{std::numeric_limits<std::size_t>::max()}};
  CHECK_ERROR(plan_arena(buffers), says("buffer 0") && says("too large"));
}

}  // namespace
}  // namespace parton::test
