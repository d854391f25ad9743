#include <cstring>

#include "support/support.h"

namespace parton::test {
namespace {

class Scripted : public Partitioner {
 public:
  explicit Scripted(Script script) : script_(std::move(script)) {}

  Verdict supports(const Node& node) override { return script_.supports(node); }
  void pre_partition(const Symbol& graph, const Options& options) override {
    if (script_.pre_partition) script_.pre_partition(graph, options);
  }
  void post_partition(const Symbol& graph, const Options& options) override {
    if (script_.post_partition) script_.post_partition(graph, options);
  }
  bool starts(const Node& node) override { return !script_.starts || script_.starts(node); }
  bool grows_to_input(const Node& member, const Node& producer) override {
    return !script_.grows_to_input || script_.grows_to_input(member, producer);
  }
  bool grows_to_output(const Node& member, const Node& consumer) override {
    return !script_.grows_to_output || script_.grows_to_output(member, consumer);
  }
  std::vector<int> filter(std::vector<int> candidate) override {
    return script_.filter ? script_.filter(candidate) : candidate;
  }
  Verdict review(const Symbol& subgraph, Options& attrs) override {
    return script_.review ? script_.review(subgraph, attrs) : Verdict(true);
  }
  std::unique_ptr<Recipe> compile(const CompileRequest& request) const override {
    return script_.compile ? script_.compile(request) : nullptr;
  }

 private:
  Script script_;
};

class ScriptedPass : public GraphPass {
 public:
  explicit ScriptedPass(PassScript script) : script_(std::move(script)) {}
  Symbol run(const Symbol& graph, PassContext& context) override { return script_(graph, context); }

 private:
  PassScript script_;
};

struct Interpreter : Recipe, Executable {
  Interpreter(Symbol body, RecipeCounts& counts, double error, Tensors weights = {})
      : body(std::move(body)), counts(counts), error(error), weights(std::move(weights)) {}

  std::unique_ptr<Executable> prepare(const Tensors& given) const override {
    ++counts.prepared;
    return std::make_unique<Interpreter>(body, counts, error, given);
  }

  void launch(const Bindings& bindings) const override {
    ++counts.launched;
    Tensors inputs = weights;
    inputs.resize(body.inputs().size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const TensorView& view = bindings.inputs[i];
      if (inputs[i].defined()) continue;
      inputs[i] = tensor_from(view);
    }
    const Tensors outputs = invoke(body, inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      std::memcpy(bindings.outputs[i].data, (outputs[i] + error).data(),
                  outputs[i].spec().num_bytes());
    }
  }

  Symbol body;
  RecipeCounts& counts;
  double error;
  Tensors weights;
};

}  // namespace

Backend& new_backend() {
  static int count = 0;
  return register_backend("test" + std::to_string(++count));
}

Backend& add_script(Backend& backend, const Script& script) {
  return backend.add_partitioner<Scripted>(script);
}

Backend& add_pass(Backend& backend, const PassScript& pass) {
  return backend.add_pass<ScriptedPass>(pass);
}

std::string backend_of(const Script& script) { return add_script(new_backend(), script).name(); }

std::function<Verdict(const Node&)> only(const std::set<std::string>& ops) {
  return [ops](const Node& node) { return ops.contains(node.op()); };
}

std::string backend_claiming(const std::set<std::string>& ops) {
  return backend_of({.supports = only(ops)});
}

CompileHook interpreting(RecipeCounts& counts, double error) {
  return [&counts, error](const CompileRequest& request) {
    ++counts.compiled;
    return std::make_unique<Interpreter>(request.subgraph, counts, error);
  };
}

}  // namespace parton::test
