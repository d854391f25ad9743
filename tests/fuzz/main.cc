// libFuzzer's entry, for the target that PARTON_FUZZ_TARGET names. tools/fuzz builds and runs it.
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include <parton/error.h>

#include "targets.h"

namespace {

const parton::fuzz::Target& chosen_target() {
  const char* const name = std::getenv("PARTON_FUZZ_TARGET");
  for (const parton::fuzz::Target& target : parton::fuzz::targets()) {
    if (name != nullptr && target.name == name) return target;
  }
  std::fputs("PARTON_FUZZ_TARGET must name one of the folders in tests/fuzz/inputs\n", stderr);
  std::exit(2);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const parton::fuzz::Target& target = chosen_target();
  try {
    target.parse({reinterpret_cast<const char*>(data), size});
  } catch (const parton::Error&) {  // A refusal is a right answer.
  }
  return 0;
}
