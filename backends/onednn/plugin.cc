// The onednn backend: each fused layer is one subgraph, and one oneDNN primitive.
#include <omp.h>
#include <pthread.h>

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
    return make_recipe(std::move(*layer), request.num_threads,
                       request.options.get<bool>("flush_subnormals"));
  }
};

}  // namespace
}  // namespace parton::onednn

PARTON_PLUGIN() {
  // A forked child would wait for the OpenMP threads that it lacks, so they end before the fork.
  pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
  const dnnl_version_t& version = *dnnl_version();
  parton::register_backend("onednn")
      .set_summary("convolution, dense and pooling on oneDNN " + std::to_string(version.major) +
                   "." + std::to_string(version.minor))
      .add_option("flush_subnormals", true, "treat subnormal floats as zero inside kernels")
      .add_partitioner<parton::onednn::OnednnPartitioner>();
}
