#include "support/mxnet_answers.h"

#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include <nlohmann/json.hpp>

#include <parton/ops.h>
#include <parton/rewrite.h>

namespace parton::test {
namespace {

// The formula of oracle/answers.py.
Tensor made_up(const TensorSpec& spec, std::size_t position, bool positive) {
  std::vector<double> values;
  for (std::size_t i = 0; std::cmp_less(i, spec.shape.num_elements()); ++i) {
    const auto step = static_cast<double>((i * 37 + position * 11) % 41);
    values.push_back(positive ? (step + 1) / 16 : (step - 20) / 8);
  }
  return cast(Tensor::from(values, spec.shape), spec.dtype);
}

// [dtype, shape, values], where the values may name that formula.
Tensor read_tensor(const nlohmann::json& entry, std::size_t position) {
  const TensorSpec spec{Shape(entry[1].get<std::vector<std::int64_t>>()),
                        parse_dtype(entry[0].get<std::string>())};
  const auto text = entry[2].get<std::string>();
  if (text == "signed" || text == "positive") return made_up(spec, position, text == "positive");
  std::vector<double> values;
  std::istringstream words(text);
  for (std::string word; words >> word;) values.push_back(std::stod(word));
  return cast(Tensor::from(values, spec.shape), spec.dtype);
}

Tensors read_tensors(const nlohmann::json& entries) {
  Tensors tensors;
  for (const nlohmann::json& entry : entries) tensors.push_back(read_tensor(entry, tensors.size()));
  return tensors;
}

MxnetAnswer read_answer(const nlohmann::json& entry) {
  Options attrs;
  for (const auto& item : entry["attrs"].items()) {
    attrs.set(item.key(), item.value().get<std::string>());
  }
  std::map<std::size_t, Tensor> gradients;
  const nlohmann::json listed = entry.value("gradients", nlohmann::json::object());
  for (const auto& item : listed.items()) {
    gradients.emplace(std::stoul(item.key()), read_tensor(item.value(), 0));
  }
  const nlohmann::json& gradient = entry["gradient"];
  return {entry["op"].get<std::string>(),
          attrs,
          read_tensors(entry["inputs"]),
          read_tensors(entry["outputs"]),
          gradient[0].get<int>(),
          gradient[1].get<std::vector<std::size_t>>(),
          gradient[2].get<std::pair<double, double>>(),
          gradients};
}

}  // namespace

Tensors MxnetAnswer::head_gradients() const {
  Tensors heads;
  for (const Tensor& output : outputs) {
    heads.push_back(made_up(output.spec(), inputs.size() + heads.size(), false));
  }
  return heads;
}

Tensors MxnetAnswer::apply(const Tensors& values) const {
  Tensors results = invoke(op, values, attrs);
  if (results.size() > outputs.size()) results.resize(outputs.size());
  return results;
}

SymbolBlock MxnetAnswer::as_block() const {
  SymbolBuilder builder;
  std::vector<Value> values;
  std::vector<std::string> input_names;
  TensorMap weights;
  const bool has_label = Operator::create(op, attrs)->without_label().has_value();
  for (const Tensor& input : inputs) {
    const std::string name = values.empty() ? "data"
                             : has_label    ? "label"
                                            : "weight" + std::to_string(values.size());
    if (values.empty()) input_names.push_back(name);
    weights.emplace(name, input);
    values.push_back(builder.add(Node::variable(name)));
  }
  std::vector<Value> results = builder.add_all(Node::apply(op, "node", values, attrs));
  if (results.size() > outputs.size()) results.resize(outputs.size());
  return {builder.build(results), input_names, weights};
}

std::vector<MxnetRun> mxnet_runs() {
  std::vector<MxnetRun> runs;
  std::ifstream file(PARTON_FIXTURES "/mxnet/training.jsonl");
  for (std::string line; std::getline(file, line);) {
    const nlohmann::json entry = nlohmann::json::parse(line);
    Options settings;
    for (const auto& item : entry["settings"].items()) {
      settings.set(item.key(), item.value().get<double>());
    }
    runs.push_back({entry["optimizer"].get<std::string>(), settings,
                    entry["losses"].get<std::vector<double>>()});
  }
  return runs;
}

std::vector<MxnetAnswer> mxnet_answers() {
  std::vector<MxnetAnswer> answers;
  const std::filesystem::directory_iterator folder(PARTON_FIXTURES "/mxnet/operators");
  for (const auto& family : std::set<std::filesystem::path>(begin(folder), end(folder))) {
    std::ifstream file(family);
    for (std::string line; std::getline(file, line);) {
      answers.push_back(read_answer(nlohmann::json::parse(line)));
    }
  }
  return answers;
}

}  // namespace parton::test
