#include "testing/examiner.h"

#include <algorithm>

#include "base/error.h"
#include "graph/analysis.h"
#include "partition/stage_access.h"
#include "tensor/dispatch/random_keys.h"
#include "tensor/values/tensor_impl.h"

namespace parton::testing {
namespace {

// With `change` applied to its inputs and its weights.
Case with_tensors(Case test, FunctionRef<Tensor(const Tensor&)> change) {
  for (Tensor& input : test.inputs) input = change(input);
  for (auto& [name, weight] : test.weights) weight = change(weight);
  return test;
}

// On copies, so that a backend that writes to its inputs spoils nothing else.
NamedTensors run_on_copies(const Program& program, const Case& test, const Step* step) {
  const Case copy = with_tensors(test, [](const Tensor& x) { return copy_of(x); });
  NamedTensors results = program(copy, step);
  const auto require_intact = [](const std::string& name, const Tensor& now, const Tensor& before) {
    const std::string mismatch = first_mismatch(now, before, Accuracy::exact);
    if (!mismatch.empty()) throw Finding{Aspect::memory, "it overwrites " + name + ": " + mismatch};
  };
  for (std::size_t i = 0; i < test.inputs.size(); ++i) {
    require_intact(test.input_names[i], copy.inputs[i], test.inputs[i]);
  }
  for (const auto& [name, weight] : test.weights)
    require_intact(name, copy.weights.at(name), weight);
  return results;
}

// A gradient may cancel, or lie at a kink, and then rounding decides it. So each result may be off
// by a multiple of what float64, or a little noise in the inputs, does to it on the default
// kernels.
std::vector<double> slack_for_rounding(const Program& program, const Case& test,
                                       const NamedTensors& expected) {
  constexpr int samples = 8;
  constexpr double multiple = 8;
  std::vector<double> slack(expected.size());
  const auto allow_for = [&](FunctionRef<Tensor(const Tensor&)> change) {
    const NamedTensors results = program(with_tensors(test, change), nullptr);
    for (std::size_t i = 0; i < slack.size(); ++i) {
      slack[i] =
          std::max(slack[i], multiple * largest_difference(results[i].value, expected[i].value));
    }
  };
  std::uint64_t drawn = 0;
  for (int sample = 0; sample < samples; ++sample) {
    allow_for([&](const Tensor& x) { return with_noise(x, random_bits(0, drawn++)); });
  }
  try {
    allow_for([](const Tensor& x) {
      return x.dtype() == DType::float32 ? converted(x, DType::float64) : x;
    });
  } catch (const Error&) {
    if (is_out_of_memory()) throw;  // Otherwise the model has no float64 form.
  }
  return slack;
}

// What a graph computes, whatever its nodes' names and order are.
std::string structure_of(const Symbol& graph) {
  std::vector<int> place(graph.nodes().size());
  std::string text;
  const auto add = [&](const std::vector<Value>& values) {
    for (const Value value : values) text += fmt::format(" {}.{}", place[value.node], value.output);
    text += '\n';
  };
  int count = 0;
  for (const int index : depth_first_order(graph)) {
    const Node& node = graph.node(index);
    place[index] = count++;
    text += node.kernel() ? node.op() + to_string(node.kernel()->attrs()) : node.name();
    add(node.inputs());
  }
  add(graph.outputs());
  return text;
}

bool is_rewritten(const Case& test, const Symbol& partitioned, const Backend& backend) {
  bool has_pass = false;
  for (int stage = 0; stage < StageAccess::count(backend); ++stage) {
    has_pass |= !StageAccess::is_partitioner(backend, stage);
  }
  if (!has_pass) return false;
  SymbolBlock plain = model_of(test, nullptr);
  plain(test.inputs);
  return structure_of(flatten_subgraphs(partitioned)) != structure_of(plain.symbol());
}

// A pass may fold weights into new ones, which then neither follow nor train the old.
bool reads_every_weight(const Symbol& partitioned, const Case& test) {
  const std::vector<bool> live = reaches_outputs(partitioned);
  return std::ranges::count_if(partitioned.inputs(), [&](int input) {
           return live[input] && test.weights.contains(partitioned.node(input).name());
         }) == std::ssize(test.weights);
}

// Other partitioners may wrap an engine that divides its sums among threads.
bool promises_same_bits(const Backend& backend, const Node& subgraph) {
  return StageAccess::is_core_partitioner(backend, subgraph.subgraph()->stage);
}

}  // namespace

ExamResult Examiner::examine(const Exam& exam) {
  result_ = {};
  try {
    exam.optimizer ? try_program(Aspect::optimizers, exam.optimizer, exam) : try_everything(exam);
  } catch (const Finding& finding) {
    result_.finding = finding;
  }
  return std::move(result_);
}

void Examiner::try_everything(const Exam& exam) {
  const Case& test = exam.model;
  Symbol partitioned;
  attempt(Aspect::values, [&] {
    const Case copy = with_tensors(test, [](const Tensor& x) { return copy_of(x); });
    partitioned = model_of(copy, &step_, &result_.partition).symbol();
    return false;
  });
  result_.rewritten = is_rewritten(test, partitioned, *step_.backend);
  const bool follows_weights = reads_every_weight(partitioned, test);
  if (result_.rewritten || !result_.partition.subgraphs.empty()) {
    try_program(Aspect::values, predict, exam);
    if (follows_weights && !test.weights.empty()) {
      try_program(Aspect::weights, predict_with_new_weights, exam);
    }
    if (std::ranges::count(test.graph.nodes(), "core.check", &Node::op) > 0) {
      try_program(Aspect::checks, violate_checks, exam);
    }
    try_other_shapes(exam);
  }
  // The backend may want the gradient of an operator that it does not want.
  if (!exam.trains) return;
  if (follows_weights) try_program(Aspect::training, train_hybridized, exam);
  try_program(Aspect::lazy, train_lazily, exam);
}

void Examiner::try_other_shapes(const Exam& exam) {
  const Shape shape = exam.model.inputs[0].shape();
  if (shape.rank() == 0) return;
  std::optional<Program> longer = predicting_with_extent(exam.model, -1, shape[-1] + 3);
  if (!longer) longer = predicting_with_extent(exam.model, 0, shape[0] + 1);
  if (longer) try_program(Aspect::shapes, *longer, exam);
  if (const std::optional<Program> empty = predicting_with_extent(exam.model, 0, 0)) {
    try_program(Aspect::empty, *empty, exam);
  }
}

// Memory comes first, since a mistake there would also look like a wrong value.
void Examiner::try_program(Aspect aspect, const Program& program, const Exam& exam) {
  const Case& test = exam.model;
  std::vector<SeenLaunch> launches;
  attempt(aspect, [&] {
    launches = watch_launches([&] { run_on_copies(program, test, &step_); });
    return !launches.empty() || result_.rewritten || !result_.partition.subgraphs.empty();
  });
  for (const SeenLaunch& launch : launches) {
    attempt(Aspect::memory, [&] { return check_memory(launch); });
  }
  // Watching changes how a graph is run, so the results come from a run of their own.
  attempt(aspect, [&] {
    const NamedTensors actual = run_on_copies(program, test, &step_);
    const NamedTensors expected = run_on_copies(program, test, nullptr);
    std::vector<double> slack;
    for (std::size_t i = 0; i < actual.size(); ++i) {
      const auto mismatch = [&] {
        return first_mismatch(actual[i].value, expected[i].value, exam.accuracy,
                              slack.empty() ? 0 : slack[i]);
      };
      if (mismatch().empty()) continue;
      // A case's own values were chosen so that rounding does not grow.
      if (slack.empty() && aspect != Aspect::values && exam.accuracy != Accuracy::exact) {
        slack = slack_for_rounding(program, test, expected);
      }
      require(mismatch().empty(), "{}: {}", actual[i].name, mismatch());
    }
    return false;
  });
  // Other weights and shapes lead to much the same recipes.
  if (aspect == Aspect::weights || aspect == Aspect::shapes || aspect == Aspect::empty) return;
  for (const SeenLaunch& launch : launches) try_launch(launch, aspect);
}

void Examiner::try_launch(const SeenLaunch& launch, Aspect seen_in) {
  attempt(Aspect::reuse, [&] { return check_reuse(launch); });
  attempt(Aspect::weights, [&] { return check_own_weights(launch); });
  attempt(Aspect::thread_count, [&] {
    std::optional<std::string> difference = difference_by_threads(launch, Accuracy::exact);
    if (!difference) return false;
    if (!difference->empty() && !promises_same_bits(*step_.backend, launch.node)) {
      result_.rounds_by_threads = true;
      // A gradient may be nothing but rounding.
      difference = seen_in == Aspect::values ? difference_by_threads(launch, Accuracy::sums) : "";
    }
    require(difference == "", "{}", difference.value_or(""));
    return true;
  });
  // Waiting for overlaps takes time, so each operator and each algorithm gets only a few turns.
  attempt(Aspect::overlap, [&] {
    constexpr int turns = 2;
    const std::vector<std::string> traits = traits_of(launch);
    const auto had_its_turns = [&](const std::string& trait) {
      return overlaps_passed_[trait] >= turns;
    };
    if (std::ranges::all_of(traits, had_its_turns) || !check_overlap(launch)) return false;
    for (const std::string& trait : traits) ++overlaps_passed_[trait];
    return true;
  });
}

// `work` returns whether to count it as a trial.
void Examiner::attempt(Aspect aspect, FunctionRef<bool()> work) {
  try {
    if (work()) ++result_.trials[aspect];
  } catch (const Error& error) {
    ++result_.trials[aspect];
    throw Finding{aspect, error.what()};
  }
}

}  // namespace parton::testing
