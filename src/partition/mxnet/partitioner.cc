#include <algorithm>

#include "base/error.h"
#include "formats/symbol_json.h"
#include "graph/analysis.h"
#include "partition/mxnet/arrays.h"
#include "partition/mxnet/stages.h"
#include "partition/stage_access.h"

namespace parton::mxnet {
namespace {

constexpr int unsupported = -2;
constexpr int any_group = -1;

class ExtensionPartitioner final : public Partitioner {
 public:
  explicit ExtensionPartitioner(Strategy strategy) : strategy_(std::move(strategy)) {}

  void pre_partition(const Symbol& graph, const Options& options) override {
    node_at_ = depth_first_order(graph);
    id_of_.assign(graph.nodes().size(), -1);
    for (int id = 0; id < std::ssize(node_at_); ++id) id_of_[node_at_[id]] = id;
    const std::string json = extension_json::write(graph);
    const KeyValues pairs(options);
    if (strategy_.supported_ops == nullptr) {
      library().check("createSelector", "_partCallCreateSelector", strategy_.create_selector,
                      json.c_str(), &selector_, pairs.keys.data(), pairs.values.data(),
                      pairs.count);
      require(selector_ != nullptr, "the extension's createSelector made no selector");
      return;
    }
    groups_.assign(graph.nodes().size(), unsupported);
    library().check("supportedOps", "_partCallSupportedOps", strategy_.supported_ops, json.c_str(),
                    static_cast<int>(groups_.size()), groups_.data(), pairs.keys.data(),
                    pairs.values.data(), pairs.count);
  }

  Verdict supports(const Node& node) override {
    const int group = selector_ != nullptr ? any_group : groups_[id_of_[node.index()]];
    return group == unsupported || group == any_group ? Verdict(group == any_group)
                                                      : Verdict::in_group(group);
  }

  bool starts(const Node& node) override { return selects("_partCallSelect", node); }
  bool grows_to_input(const Node& member, const Node& producer) override {
    return selects("_partCallSelectInput", member, producer);
  }
  bool grows_to_output(const Node& member, const Node& consumer) override {
    return selects("_partCallSelectOutput", member, consumer);
  }

  std::vector<int> filter(std::vector<int> candidate) override {
    if (selector_ == nullptr) return candidate;
    for (int& node : candidate) node = id_of_[node];
    std::ranges::sort(candidate);
    int* ids = nullptr;
    int count = 0;
    library().call("_partCallFilter", selector_, candidate.data(),
                   static_cast<int>(candidate.size()), &ids, &count);
    std::vector<int> kept(ids, ids + count);
    library().free(ids);
    for (int& node : kept) {
      require(std::ranges::binary_search(candidate, node),
              "the extension's Filter kept node {}, which it was not given", node);
      node = node_at_[node];
    }
    return kept;
  }

  Verdict review(const Symbol& subgraph, Options& node_attrs) override {
    node_attrs.set(extension_json::op_key, strategy_.subgraph_op);
    // An extension sees names and may depend on them, so they must keep recipes apart.
    node_attrs.set(extension_json::inputs_key, join(subgraph.input_names()));
    const int number = reviewed_++;
    return strategy_.review == nullptr || ask_review(subgraph, number, node_attrs);
  }

  std::unique_ptr<Recipe> compile(const CompileRequest& request) const override {
    if (strategy_.subgraph_op == "_CachedOp") return nullptr;
    const Backend& runner =
        find_backend(std::string(extension_backend_prefix) + strategy_.subgraph_op);
    return StageAccess::new_partitioner(runner, 0)->compile(request);
  }

 private:
  const Library& library() const { return *strategy_.library; }

  template <class... Nodes>
  bool selects(const char* function, const Nodes&... nodes) const {
    int selected = 1;
    if (selector_ != nullptr) {
      library().call(function, selector_, id_of_[nodes.index()]..., &selected);
    }
    return selected != 0;
  }

  bool ask_review(const Symbol& subgraph, int number, Options& node_attrs) const {
    std::vector<std::string> sources;
    for (const int input : subgraph.inputs()) {
      const Options& attrs = subgraph.node(input).attrs();
      if (attrs.contains("__source__")) sources.push_back(attrs.get<std::string>("__source__"));
    }
    const LentArrays arrays(context(), sources);
    const std::vector<std::string> states = context().graph().state_names();
    const std::string json = extension_json::write(subgraph, &states);
    const KeyValues options(context().options());
    int accepted = 0;
    char** keys = nullptr;
    char** values = nullptr;
    int count = 0;
    std::apply(
        [&](auto... lent) {
          library().check("reviewSubgraph", "_partCallReviewSubgraph", strategy_.review,
                          json.c_str(), number, &accepted, options.keys.data(),
                          options.values.data(), options.count, &keys, &values, &count, lent...);
        },
        arrays.arguments());
    for (int i = 0; i < count; ++i) {
      node_attrs.set(library().take(keys[i]), library().take(values[i]));
    }
    library().free(keys);
    library().free(values);
    for (const auto& [name, value] : arrays.changed()) {
      fail("the extension's review wrote to '{}'; only a graph pass may change arrays", name);
    }
    return accepted != 0;
  }

  Strategy strategy_;
  std::vector<int> node_at_;  // By the extension's number for a node,
  std::vector<int> id_of_;    // and the reverse.
  std::vector<int> groups_;
  void* selector_ = nullptr;  // The ABI has no way to release it.
  int reviewed_ = 0;
};

}  // namespace

void add_strategy(Backend& backend, const Strategy& strategy) {
  backend.add_partitioner<ExtensionPartitioner>(strategy);
}

}  // namespace parton::mxnet
