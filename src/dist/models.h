// Comparing the ranks' models, and copying between them.
#pragma once

#include <string>
#include <vector>

#include <parton/io.h>
#include <parton/parameter.h>

namespace parton::dist {

/// The properties of a parameter that must be the same on all ranks.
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

/// Collective. Gives each deferred parameter the value of the lowest rank that has one, except that
/// a rank keeps its own statistics. Returns the parameters that have no value on any rank.
ParameterDict share_settled(const ParameterDict& deferred);

}  // namespace parton::dist
