#include "formats/onnx/export/draft.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "tensor/values/tensor_impl.h"

namespace parton::onnx::exporting {

Term Draft::add_entry(Entry entry) {
  entries_.push_back(std::move(entry));
  return {this, static_cast<int>(entries_.size()) - 1, entries_.back().dtype};
}

Term Draft::input(std::string name, DType dtype) {
  const Term term = add_entry({std::move(name), dtype});
  present().inputs.push_back(term.id);
  return term;
}

void Draft::loop_counters() {
  for (const Term& counter : {input("step", DType::int64), input("goes_on", DType::boolean)}) {
    entries_[counter.id].dimensions.emplace();
  }
}

Term Draft::weight(std::string name, const Tensor& elements) {
  return add_entry({.name = std::move(name), .dtype = elements.dtype(), .elements = elements});
}

Term Draft::literal(const Tensor& elements) {
  std::string key = to_string(elements.spec());
  if (const std::size_t bytes = elements.spec().num_bytes(); bytes > 0) {
    key.append(static_cast<const char*>(elements.data()), bytes);
  }
  const auto [known, is_new] = literals_.try_emplace(std::move(key));
  if (is_new) {
    known->second = weight("constant", elements);
    entries_.back().is_literal = true;
  }
  return known->second;
}

Term Draft::number(double value, DType dtype) {
  return literal(converted(Tensor::from(std::vector{value}, {}), dtype));
}

Term Draft::integer(Index value) { return literal(Tensor::from(Integers{value}, {})); }

Term Draft::integers(const Integers& values) {
  return literal(Tensor::from(values, {std::ssize(values)}));
}

Tensor Draft::literal_of(Term term) const {
  return entries_[term.id].is_literal ? entries_[term.id].elements : Tensor();
}

Terms Draft::append(std::string_view op, const std::vector<int>& inputs,
                    const std::vector<DType>& results, const Attributes& attributes) {
  const std::string name = fmt::format("{}/{}", origin.name, op);
  Step step{std::string(op), inputs, {}, attributes, name, origin.backend};
  Terms outputs;
  for (const DType dtype : results) {
    outputs.push_back(add_entry({name + "_output", dtype}));
    step.outputs.push_back(outputs.back().id);
  }
  present().steps.push_back(std::move(step));
  return outputs;
}

Terms Draft::add(std::string_view op, const Terms& inputs, const std::vector<DType>& results,
                 const Attributes& attributes) {
  std::vector<int> ids;
  for (const Term& input : inputs) ids.push_back(input.id);
  while (!ids.empty() && ids.back() < 0) ids.pop_back();
  if (op.starts_with("Random")) return append(op, ids, results, attributes);
  const std::tuple key(std::string(op), ids, attributes);
  for (const Scope& scope : scopes_) {
    const auto known = scope.steps.find(key);
    if (known != scope.steps.end() && known->second.size() == results.size()) return known->second;
  }
  return scopes_.back().steps[key] = append(op, ids, results, attributes);
}

void Draft::allow_folding(Term term, Rearrangement rearrangement) {
  std::vector<Step>& steps = present().steps;
  if (!steps.empty() && steps.back().outputs[0] == term.id) {
    steps.back().rearrangement = std::move(rearrangement);
  }
}

BodyIndex Draft::body(FunctionRef<Terms()> write) {
  const Origin outer = origin;
  const auto index = static_cast<int>(bodies_.size());
  bodies_.emplace_back();
  scopes_.push_back({index});
  const Terms outputs = write();
  origin = outer;
  for (const Term& output : outputs) {  // ONNX wants a node of the body behind each.
    const int copy = append("Identity", {output.id}, {output.dtype}, {})[0].id;
    present().outputs.push_back(copy);
  }
  scopes_.pop_back();
  return {index};
}

Term Draft::remembered(const Integers& key, FunctionRef<Term()> make) {
  for (const Scope& scope : scopes_) {
    if (const auto known = scope.extents.find(key); known != scope.extents.end()) {
      return known->second;
    }
  }
  const Term made = make();
  return scopes_.back().extents[key] = made;
}

void Draft::drop_unread_steps(Body& body) {
  for (const int output : body.outputs) ++readers_[output];
  std::vector<Step> kept;
  std::ranges::reverse(body.steps);
  for (Step& step : body.steps) {
    if (std::ranges::all_of(step.outputs, [&](int id) { return readers_[id] == 0; })) continue;
    for (const int input : step.inputs) {
      if (input >= 0) ++readers_[input];
    }
    for (const auto& [key, value] : step.attributes) {
      if (const auto* const inner = std::get_if<BodyIndex>(&value)) {
        drop_unread_steps(bodies_[inner->index]);
      }
    }
    kept.push_back(std::move(step));
  }
  std::ranges::reverse(kept);
  body.steps = std::move(kept);
}

// A weight that has other readers stays as it is, since the file would hold it twice.
bool Draft::fold(const Step& step) {
  if (!step.rearrangement) return false;
  const Entry& source = entries_[step.inputs[0]];
  const bool is_output = std::ranges::count(bodies_[0].outputs, step.outputs[0]) > 0;
  if (!source.elements.defined() || readers_[step.inputs[0]] != 1 || is_output) return false;
  Entry& result = entries_[step.outputs[0]] = source;
  result.name += step.rearrangement->suffix;
  result.rearrangements.push_back(*step.rearrangement);
  for (const int input : step.inputs) --readers_[input];
  return true;
}

void Draft::finish(const Terms& outputs, const std::vector<std::string>& names) {
  Body& graph = bodies_[0];
  std::set<int> renamable;
  for (const Step& step : graph.steps) renamable.insert(step.outputs.begin(), step.outputs.end());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    int id = outputs[i].id;
    if (renamable.erase(id) == 0) {
      origin = {names[i], ""};
      id = append("Identity", {id}, {outputs[i].dtype}, {})[0].id;
    }
    entries_[id].name = names[i];
    graph.outputs.push_back(id);
  }
  readers_.assign(entries_.size(), 0);
  drop_unread_steps(graph);
  for (Body& body : bodies_) {
    std::vector<Step> kept;
    for (Step& step : body.steps) {
      if (!fold(step)) kept.push_back(std::move(step));
    }
    body.steps = std::move(kept);
  }
}

}  // namespace parton::onnx::exporting
