// The onednn backend: each fused layer is one subgraph, and one oneDNN primitive.
#include <oneapi/dnnl/dnnl.h>

#include <parton/plugin.h>

#include "recipe.h"

namespace parton::onednn {
namespace {

struct OnednnPartitioner final : PatternPartitioner {
  OnednnPartitioner() : PatternPartitioner(patterns()) {}

  // `exclude` can take the head off a chain.
  Verdict review(const Symbol& subgraph, Options& /*node_attrs*/) override {
    return Layer::from(subgraph) ? Verdict(true)
                                 : Verdict::decline("it is only the tail of a layer");
  }

  std::unique_ptr<Recipe> compile(const CompileRequest& request) const override {
    std::optional<Layer> layer = Layer::from(request.subgraph);
    if (!layer || layer->is_empty()) return nullptr;
    return make_recipe(std::move(*layer), request.num_threads);
  }
};

}  // namespace
}  // namespace parton::onednn

PARTON_PLUGIN() {
  const dnnl_version_t& version = *dnnl_version();
  parton::register_backend("onednn")
      .set_summary("convolution, dense and pooling on oneDNN " + std::to_string(version.major) +
                   "." + std::to_string(version.minor))
      .add_partitioner<parton::onednn::OnednnPartitioner>();
}
