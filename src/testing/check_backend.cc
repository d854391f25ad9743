// Which cases a backend is checked with, and what is kept of each.
#include <algorithm>

#include <parton/autograd.h>
#include <parton/lowering.h>

#include "base/error.h"
#include "tensor/lazy/placement.h"
#include "testing/cases.h"
#include "testing/examiner.h"

namespace parton::testing {
namespace {

// Weights of several sizes, each added to an input, so that its gradient is the output's.
Case sum_of_weights(std::string name, std::uint64_t seed) {
  CaseBuilder builder(seed);
  Terms sums;
  for (const Shape& shape : {Shape{1}, builder.shape(2), Shape{331, 333}}) {
    sums.push_back(builder.apply(
        "elemwise_add", {builder.input(builder.draw(shape)), builder.weight(shape, -1, 1)}));
  }
  return builder.finish(std::move(name), sums);
}

class Checker {
 public:
  Checker(const std::string& backend, const CheckOptions& options)
      : options_(options),
        examiner_(Step(backend, options.backend_options)),
        report_{.backend = backend} {}

  CheckReport run() && {
    for (Case& test : operator_cases(options_.seed, options_.operator_variants)) {
      check({.model = std::move(test), .trains = true});
    }
    for (const CoreGenerator& core : core_generators()) {
      for (CoreCase& test : core_operator_cases(core, options_.seed, options_.operator_variants)) {
        if (check({std::move(test.model), core.accuracy}).contains(core.generator.op)) {
          report_.core_operators[core.generator.op].types.insert(test.dtype);
        }
      }
    }
    for (int i = 0; i < options_.graphs; ++i) {
      const std::uint64_t seed = options_.seed * 1'000'000 + i;
      check({.model = random_graph(seed), .trains = i % 4 == 0});
      check({random_core_graph(seed)});
    }
    if (options_.operator_variants > 0) check_optimizers();
    return std::move(report_);
  }

 private:
  void check_optimizers() {
    int number = 0;
    for (const std::string optimizer : {"sgd", "nag", "adam", "adamw", "rmsprop", "adagrad"}) {
      const Options plain{{"learning_rate", 0.25}};
      Options full{{"learning_rate", 0.25}, {"wd", 0.1}, {"clip_gradient", 0.3}};
      if (optimizer == "sgd" || optimizer == "nag") full.set("momentum", 0.9);
      for (const Options& settings : {plain, full}) {
        const std::string name = fmt::format("{}-{}", optimizer, number++ % 2);
        check({.model = sum_of_weights(name, options_.seed + number),
               .optimizer = optimizing(optimizer, settings)});
      }
    }
  }

  // Returns the operators that were claimed.
  std::set<std::string> check(const Exam& exam) {
    const ExamResult result = examiner_.examine(exam);
    ++report_.cases;
    if (result.rewritten) ++report_.rewritten;
    if (result.rounds_by_threads) ++report_.rounded_by_threads;
    for (const auto& [aspect, count] : result.trials) report_.trials[aspect] += count;
    if (result.finding) report_.failures.push_back(describe_failure(exam, *result.finding));
    std::set<std::string> claimed;
    if (exam.optimizer) return claimed;
    for (const Node& node : exam.model.graph.nodes()) {
      if (!node.is_variable()) count(node.op(), &CheckReport::Coverage::nodes);
    }
    for (const PartitionReport::SubgraphEntry& subgraph : result.partition.subgraphs) {
      for (const PartitionReport::NodeEntry& node : subgraph.nodes) {
        count(node.op, &CheckReport::Coverage::claimed);
        claimed.insert(node.op);
      }
    }
    return claimed;
  }

  void count(const std::string& op, int CheckReport::Coverage::*field) {
    ++((is_core_operator(op) ? report_.core_operators : report_.operators)[op].*field);
    if (!is_core_operator(op)) ++(report_.total.*field);
  }

  // It is about the first node whose own part of the model fails in the same aspect.
  CheckReport::Failure describe_failure(const Exam& whole, Finding finding) {
    Exam smallest = whole;
    for (const Node& node : whole.model.graph.nodes()) {
      if (node.is_variable()) continue;
      Exam part = whole;
      part.model = with_outputs(whole.model, {{node.index()}});
      if (part.model.inputs.empty()) continue;
      if (part.model.graph.nodes().size() == whole.model.graph.nodes().size()) break;
      const std::optional<Finding> found = examiner_.examine(part).finding;
      if (!found || found->aspect != finding.aspect) continue;
      smallest = std::move(part);
      finding = *found;
      break;
    }
    return {whole.model.name, finding.problem, write(smallest.model), finding.aspect};
  }

  std::filesystem::path write(const Case& test) const {
    const std::filesystem::path& folder = options_.failure_folder;
    if (folder.empty()) return {};
    std::error_code error;
    std::filesystem::create_directories(folder, error);
    require(!error, "cannot create {}: {}", folder.string(), error.message());
    std::filesystem::path prefix = folder / test.name;
    SymbolBlock model = model_of(test, nullptr);
    model.export_model(prefix);
    for (std::size_t i = 0; i < test.inputs.size(); ++i) {
      // NumPy has no bfloat16.
      const char* const format = test.inputs[i].dtype() == DType::bfloat16 ? "safetensors" : "npy";
      save_tensors(fmt::format("{}-{}.{}", prefix.string(), test.input_names[i], format),
                   {{test.input_names[i], test.inputs[i]}});
    }
    return prefix;
  }

  const CheckOptions& options_;
  Examiner examiner_;
  CheckReport report_;
};

}  // namespace

CheckReport check_backend(const std::string& backend, const CheckOptions& options) {
  require(options.graphs >= 0 && options.operator_variants >= 0,
          "the numbers of cases must be 0 or more");
  const DefaultDeviceScope on_cpu(cpu_device());
  const autograd::Pause unrecorded;
  return Checker(backend, options).run();
}

}  // namespace parton::testing
