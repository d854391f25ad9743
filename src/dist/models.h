// Comparing the ranks' models, and copying between them.
#pragma once

#include <string>
#include <vector>

#include <parton/io.h>
#include <parton/parameter.h>

namespace parton::dist {

/// What must be alike about a parameter on all ranks.
struct Form {
  TensorSpec spec;
  bool is_trained;
  double lr_mult;
  double wd_mult;
  bool has_data;  ///< This alone may differ.
  bool operator==(const Form& other) const = default;
};
std::vector<Form> forms_of(const ParameterDict& parameters);

/// Collective. Throws on every rank, naming the first parameter that differs from rank 0's.
void require_one_model(const ParameterDict& parameters);

/// Collective. Rank 0's arrays.
NamedTensors broadcast_arrays(NamedTensors arrays);

/// Collective. Each of these parameters gets the value of the lowest rank that has one, except for
/// statistics that have a value of their own. Returns those for which no rank has.
ParameterDict share_settled(const ParameterDict& deferred);

}  // namespace parton::dist
