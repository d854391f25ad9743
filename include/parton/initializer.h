// Ways to give parameters their first values.
#pragma once

#include <functional>
#include <string>

#include <parton/tensor.h>

namespace parton {

/// Returns a value of the given shape; it is converted to the parameter's type. Random numbers
/// that it draws come from a stream of the parameter's own.
using Initializer = std::function<Tensor(const Shape& shape)>;

namespace init {

/// One number for every element, whatever the shape.
PARTON_API Initializer Zero();
PARTON_API Initializer One();
PARTON_API Initializer Constant(double value);
/// A given tensor, whose shape must be the parameter's.
PARTON_API Initializer Constant(const Tensor& value);
/// From -scale to scale. This is the default, as in Gluon.
PARTON_API Initializer Uniform(double scale = 0.07);
/// With mean 0 and the standard deviation `sigma`.
PARTON_API Initializer Normal(double sigma = 0.01);

/// The defaults give Glorot's uniform rule.
struct XavierOptions {
  std::string rnd_type = "uniform";  ///< Or "gaussian".
  std::string factor_type = "avg";   ///< Which fan counts: "in", "out" or their average.
  double magnitude = 3;
};
/// Uniform() or Normal() with a scale of sqrt(magnitude / fan). The shape must be outputs x inputs,
/// then any axes of a kernel. Throws at once for an unknown `rnd_type` or `factor_type`.
PARTON_API Initializer Xavier(const XavierOptions& options = {});
/// He's rule, for layers that are followed by a leaky ReLU of this slope.
PARTON_API Initializer MSRAPrelu(const std::string& factor_type = "avg", double slope = 0.25);

}  // namespace init
}  // namespace parton
