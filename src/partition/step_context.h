#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "partition/backend_options.h"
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
  std::any& memory() override;
  std::optional<std::string> excluded_by(const Node& node) const override;
  void forbid_training(std::string reason) override;
  void report(PartitionReport::RewriteEntry entry) override {
    report_.rewritten.push_back(std::move(entry));
  }
  void decline(const Node& node, std::string reason) override;
  void note(std::string text) override { report_.notes.push_back(std::move(text)); }

  /// Takes a partitioner's result, which has its specs and the same variables.
  void set_partitioned(Symbol graph);
  /// Runs the pass of that stage, binds the variables of its result by name, and infers the shapes
  /// again.
  void run_pass(int stage);
  /// The nodes that passes have declined, although they are not excluded.
  const std::vector<PartitionReport::NodeEntry>& unclaimed() const { return unclaimed_; }

  /// The report in the result holds only what passes have added.
  StepResult result() const;

 private:
  Node add(const std::string& name, const Tensor& value, bool is_state);
  void set_rewritten(const Symbol& rewritten);

  const Step& step_;
  const ReservedOptions reserved_;
  const Samples& samples_;
  const std::vector<MadeParameter>& known_;
  BoundGraph bound_;
  std::map<std::string, Binding, std::less<>> bindings_;
  std::vector<MadeParameter> made_;
  mutable std::set<std::string, std::less<>> read_;
  mutable std::optional<Uses> uses_;
  int stage_ = 0;  // Of the pass that is running.
  std::unique_lock<std::recursive_mutex> memory_lock_;
  PartitionReport report_;
  std::vector<PartitionReport::NodeEntry> unclaimed_;
  std::string training_refusal_;
};

}  // namespace parton
