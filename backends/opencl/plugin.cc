// The opencl backend: generated kernels on any device that has OpenCL 1.2.
#include <parton/plugin.h>

#include "driver/device.h"
#include "driver/recipe.h"
#include "generator/import.h"

namespace parton::opencl {
namespace {

class OpenClPartitioner final : public CorePartitioner {
 public:
  // takes() is never asked about a node that lowers to nothing, such as a cast to the same type.
  Verdict supports(const Node& node) override {
    const Verdict verdict = node.has_specs() ? can_hold_tensors_of(node) : true;
    return verdict.accepted ? CorePartitioner::supports(node) : verdict;
  }

  Verdict takes(const Node& node, const Options& /*options*/) const override {
    return can_import(node);
  }

  std::unique_ptr<Recipe> compile(const CompileRequest& request) const override {
    return make_recipe(request);
  }

  std::unique_ptr<Recipe> deserialize(const CompileRequest& request,
                                      std::string_view stored) const override {
    const std::optional<Binaries> binaries = decode(stored);
    return binaries ? make_recipe(request, &*binaries) : nullptr;
  }
};

}  // namespace
}  // namespace parton::opencl

PARTON_PLUGIN() {
  parton::register_backend("opencl")
      .set_summary("generated kernels on a GPU, or on any other device with OpenCL 1.2")
      .set_devices(parton::opencl::find_devices)
      .add_partitioner<parton::opencl::OpenClPartitioner>();
}
