// What stands for ".npz" files in a build for inference only, which has no libzip.
#include "base/error.h"
#include "formats/npy.h"

namespace parton {
namespace {

[[noreturn]] void refuse_npz() {
  fail("Parton was built for inference only, without .npz archives; use .safetensors or .params");
}

}  // namespace

NamedTensors read_npz(const std::filesystem::path& /*file*/, NameFilter /*is_wanted*/) {
  refuse_npz();
}

void write_npz(const FreshFile& /*out*/, const NamedTensors& /*tensors*/) { refuse_npz(); }

}  // namespace parton
