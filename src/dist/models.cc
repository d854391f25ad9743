#include "dist/models.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "dist/job.h"
#include "dist/statistics.h"

namespace parton::dist {
namespace {

// Extents that either has yet to settle fit anything.
bool may_be_equal(const Shape& a, const Shape& b) {
  return a.rank() < 0 || b.rank() < 0 ||
         std::ranges::equal(a, b, [](auto x, auto y) { return x == y || x < 0 || y < 0; });
}

std::string difference(const Form& own, const Form& first) {
  const auto differs = [](const auto& mine, const auto& theirs) {
    return fmt::format("{} on rank 0, but {} on rank {}", theirs, mine, rank());
  };
  if (own.spec.dtype != first.spec.dtype || !may_be_equal(own.spec.shape, first.spec.shape)) {
    return "is " + differs(own.spec, first.spec);
  }
  const auto role = [](const Form& form) { return form.is_trained ? "trained" : "frozen"; };
  if (own.is_trained != first.is_trained) return "is " + differs(role(own), role(first));
  if (own.lr_mult != first.lr_mult) return "has lr_mult " + differs(own.lr_mult, first.lr_mult);
  if (own.wd_mult != first.wd_mult) return "has wd_mult " + differs(own.wd_mult, first.wd_mult);
  return "";
}

bool has_same_bits(const Tensor& a, const Tensor& b) {
  return a.spec() == b.spec() && std::memcmp(a.data(), b.data(), a.spec().num_bytes()) == 0;
}

}  // namespace

std::vector<Form> forms_of(const ParameterDict& parameters) {
  std::vector<Form> forms;
  for (const auto& [path, parameter] : parameters) {
    forms.push_back({{parameter->shape(), parameter->dtype()},
                     parameter->grad_req() != GradReq::null,
                     parameter->lr_mult(),
                     parameter->wd_mult(),
                     parameter->has_data()});
  }
  return forms;
}

void require_one_model(const ParameterDict& parameters) {
  const std::vector<std::string> paths = parameters.paths();
  const std::vector<Form> forms = forms_of(parameters);
  const std::size_t first_count = broadcast_value(paths.size());
  std::string problem;
  std::size_t agreeing = 0;
  for (std::size_t i = 0; i < first_count; ++i) {
    const bool has_one = i < paths.size();
    const std::string path = broadcast_text(has_one ? paths[i] : "");
    const Form form = broadcast_value(has_one ? forms[i] : Form{});
    if (!problem.empty()) continue;
    if (!has_one) {
      problem = fmt::format("rank 0 has parameter '{}', but rank {} has not", path, rank());
    } else if (paths[i] != path) {
      problem =
          fmt::format("rank 0 has parameter '{}' where rank {} has '{}'", path, rank(), paths[i]);
    } else if (const std::string text = difference(forms[i], form); !text.empty()) {
      problem = fmt::format("parameter '{}' {}", path, text);
    } else {
      ++agreeing;
    }
  }
  if (problem.empty() && paths.size() > first_count) {
    problem =
        fmt::format("rank {} has parameter '{}', but rank 0 has not", rank(), paths[agreeing]);
  }
  const std::vector<std::size_t> places = gather_values(problem.empty() ? SIZE_MAX : agreeing);
  const bool is_first = !problem.empty() && agreeing == std::ranges::min(places);
  share_problem(is_first ? "the ranks' models differ: " + problem : "");
}

NamedTensors broadcast_arrays(NamedTensors arrays) {
  arrays.resize(broadcast_value(arrays.size()));
  for (auto& [name, value] : arrays) {
    name = broadcast_text(name);
    value = broadcast_tensor(value, 0);
  }
  return arrays;
}

ParameterDict share_settled(const ParameterDict& deferred) {
  std::vector<std::int32_t> holders;
  for (const auto& [path, parameter] : deferred) {
    holders.push_back(parameter->has_data() ? rank() : size());
  }
  holders = reduce_values(holders, Reduction::min);
  std::vector<ParameterDict::Entry> still_deferred;
  bool has_warned = false;
  auto holder = holders.begin();
  for (const auto& [path, parameter] : deferred) {
    const int root = *holder++;
    if (root == size()) {
      still_deferred.emplace_back(path, parameter);
      continue;
    }
    const Tensor own = parameter->has_data() ? parameter->data() : Tensor();
    const Tensor value = broadcast_tensor(own, root);
    if (own.defined() && (is_statistic(*parameter) || has_same_bits(own, value))) continue;
    if (own.defined() && !std::exchange(has_warned, true)) {
      warn(fmt::format(
          "deferred parameter '{}' got other values on rank {} than on rank {}, and its first "
          "gradients there come from those; call the model once before making the dist::Trainer",
          path, rank(), root));
    }
    parameter->set_data(value);
  }
  return ParameterDict(std::move(still_deferred));
}

}  // namespace parton::dist
