// What a PredictorHandle points to: a compiled model with one caller's inputs and outputs.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <parton/block.h>

#include "predict/environment.h"
#include "predict/model.h"
#include "predict/monitor.h"

namespace parton::predict {

using ShapeMap = std::map<std::string, Shape>;
using TypeMap = std::map<std::string, DType>;

/// A copy shares the block, so the weights and the plans, and may run on another thread.
class Predictor {
 public:
  Predictor(Model model, std::vector<BackendChoice> backends, const ShapeMap& shapes,
            TypeMap types);

  /// A copy for other shapes of some inputs.
  Predictor reshaped(const ShapeMap& shapes) const;

  void set_input(const std::string& name, const void* elements, std::size_t count);
  /// An empty `see` ends the monitoring.
  void set_monitor(Monitor::Callback see, bool sees_inputs);
  void forward();

  const TensorSpec& output_spec(std::size_t index) const;
  const Tensor& output(std::size_t index) const;

 private:
  /// A variable whose value comes from the caller, in the caller's type.
  struct Input {
    Tensor value;
    bool is_declared = true;  ///< The caller gave its shape. Otherwise that was inferred.
    bool is_set = true;
  };

  void declare(const std::string& name, const Shape& shape);
  void infer_undeclared_inputs();
  void bind();
  std::shared_ptr<SymbolBlock> compile(const Symbol& graph) const;
  std::vector<std::string> input_names() const;
  Tensors arguments() const;
  DType callers_type(const std::string& name) const;

  std::shared_ptr<const Model> model_;
  std::vector<BackendChoice> backends_;
  TypeMap types_;
  std::map<std::string, Input> inputs_;
  std::shared_ptr<SymbolBlock> block_;
  TensorSpecs output_specs_;
  Tensors outputs_;

  std::optional<Monitor> monitor_;
  std::shared_ptr<SymbolBlock> monitored_block_;
};

}  // namespace parton::predict
