// Running a graph, or the constant part of one, on the default kernels.
#pragma once

#include <string>
#include <vector>

#include <parton/backend.h>

namespace parton::quantize {

/// A value that depends on parameters alone.
struct Constant {
  Constant(const Symbol& graph, Value value);

  Tensor compute(const StageContext& context) const;

  Symbol program;   ///< Its variables are the parameters.
  std::string key;  ///< The same in every trace that computes it in the same way.
};

/// The variables that are no parameters, in the graph's order.
std::vector<Node> data_inputs(const Symbol& graph);

/// Throws if it has no value.
Tensor parameter_value(const StageContext& context, const std::string& name);

/// Runs context.graph() on these values of its data_inputs(), and shows each value to `observe`.
/// It holds a value only until its last reader has run.
void evaluate(const StageContext& context, const Tensors& inputs,
              FunctionRef<void(Value, const Tensor&)> observe);

/// The outputs of a graph whose variables are the context's, for these values of its data_inputs().
Tensors outputs_of(const Symbol& graph, const StageContext& context, const Tensors& inputs);

/// The distance of some results from the exact ones.
class Deviation {
 public:
  /// Equal infinities count as no distance, and so do two NaNs.
  void add(const Tensor& actual, const Tensor& exact);
  void add_squares(double of_errors, double of_exact);
  /// The root mean square of the errors, as a share of that of the exact values.
  double relative() const;

 private:
  double errors_ = 0;
  double exact_ = 0;
};

bool is_finite(const Tensor& x);

}  // namespace parton::quantize
