#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "partition/step.h"

namespace parton {

/// The graph as it goes through the stages of a step, with what its variables are bound to.
class StepContext final : public PassContext {
 public:
  StepContext(const Step& step, const BoundGraph& source, const Samples& samples,
              const std::vector<MadeParameter>& known);

  const Symbol& graph() const override { return bound_.graph; }
  const BoundGraph& bound() const { return bound_; }
  const Uses& uses() const override;
  const Options& options() const override { return step_.options; }
  Tensor value_of(std::string_view variable) const override;
  Node add_parameter(const std::string& name, const Tensor& value) override {
    return add(name, value, false);
  }
  Node add_state(const std::string& name, const Tensor& value) override {
    return add(name, value, true);
  }

  /// Takes a partitioner's result, which has its specs and the same variables.
  void set_partitioned(Symbol graph);
  /// Takes a pass's result: binds its variables by name, and infers its shapes afresh.
  void set_rewritten(const Symbol& rewritten);

  /// With an empty report.
  StepResult result() const;

 private:
  Node add(const std::string& name, const Tensor& value, bool is_state);

  const Step& step_;
  const Samples& samples_;
  const std::vector<MadeParameter>& known_;
  BoundGraph bound_;
  std::map<std::string, Binding, std::less<>> bindings_;
  std::vector<MadeParameter> made_;
  mutable std::set<std::string, std::less<>> read_;
  mutable std::optional<Uses> uses_;
};

}  // namespace parton
