// The core operators that work along axes. ONNX does not say how a NaN ranks, so they see to that.
#include <cmath>
#include <limits>

#include "formats/onnx/export/spelling.h"

namespace parton::onnx::exporting {
namespace {

Term accumulating(Term x) { return is_floating(x.dtype) ? x : as_type(x, DType::int64); }

Spelling accumulation(const std::string& core, const char* name) {
  return {"core." + core, [=](const Site& site) {
            const Term result = reduced(name, accumulating(site[0]), site.integers("axes"));
            return Terms{as_type(result, site[0].dtype)};
          }};
}

// The mean of nothing is NaN, but ONNX leaves it open.
Terms write_mean(const Site& site) {
  const Integers axes = site.integers("axes");
  if (!site.draft.has_counted_extents) return {reduced("ReduceMean", site[0], axes)};
  Extent count = 1;
  for (const Index axis : axes) count = count * site[0].shape[axis];
  return {op("Div", {reduced("ReduceSum", site[0], axes),
                     as_type(count.as_scalar(site.draft), site[0].dtype)})};
}

// NaN for each line that has one, and otherwise 0.
Term nan_or_zero(Term x, const Integers& axes) {
  const Term is_nan = holds("IsNaN", {x});
  return reduced("ReduceSum", choose(is_nan, x, like(x, 0)), axes);
}

Spelling extremum(const std::string& core, const char* name) {
  return {
      "core." + core, [=](const Site& site) {
        const Integers axes = site.integers("axes");
        const Term x = in_common_type(site[0]);
        const Term y = reduced(name, x, axes);
        return Terms{is_floating(x.dtype) ? y + nan_or_zero(x, axes) : as_type(y, site[0].dtype)};
      }};
}

Terms write_argmax(const Site& site) {
  const auto axis = site.get<Index>("axis");
  const auto first_maximum = [&](Term x) {
    return op_giving(DType::int64, "ArgMax", {in_common_type(x)}, {{"axis", axis}});
  };
  const Term largest = first_maximum(site[0]);
  if (!is_floating(site[0].dtype)) return {largest};
  const Term first_nan = first_maximum(holds("IsNaN", {site[0]}));
  return {choose(holds("IsNaN", {nan_or_zero(site[0], {axis})}), first_nan, largest)};
}

// TopK keeps equal elements in their order. An infinity steps down, to make room for NaN.
Terms write_argsort(const Site& site) {
  Term keys = in_common_type(site[0]);
  if (is_floating(keys.dtype)) {
    const double largest = keys.dtype == DType::float64 ? std::numeric_limits<double>::max()
                                                        : std::numeric_limits<float>::max();
    const Term finite = op("Min", {keys, like(keys, largest)});
    const Term infinity = like(keys, HUGE_VAL);
    keys = choose(holds("IsNaN", {keys}), infinity, finite);
  }
  return {site.draft.add(
      "TopK", {keys, site.extents("count")[0].as_list(site.draft)}, {keys.dtype, DType::int64},
      {{"axis", site.get<Index>("axis")}, {"largest", Index{site.get<bool>("descending")}}})[1]};
}

Terms write_cumsum(const Site& site) {
  const Term sums =
      op("CumSum", {accumulating(site[0]), site.draft.integer(site.get<Index>("axis"))});
  return {as_type(sums, site[0].dtype)};
}

Spelling along_axis(const std::string& core, const char* name) {
  return {"core." + core, [=](const Site& site) {
            return Terms{op(name, {site[0]}, {{"axis", site.get<Index>("axis")}})};
          }};
}

Terms write_moments(const Site& site) {
  const Integers axes = site.integers("axes");
  const Term x = site[0];
  const Term mean = reduced("ReduceMean", x, axes);
  const Term offsets = x - mean;
  const Term residue = reduced("ReduceMean", offsets, axes);
  const Term centered = offsets - residue;
  const Term variance = reduced("ReduceMean", centered * centered, axes);
  const Term deviation = op("Sqrt", {variance + like(x, site.get<double>("epsilon"))});
  return {mean, residue, variance, op("Reciprocal", {deviation})};
}

Terms write_layer_norm(const Site& site) {
  Integers order = axes_between(0, std::ssize(site[0].shape));
  std::swap(order[site.get<Index>("axis")], order.back());
  const Term y = op("LayerNormalization", {transposed(site[0], order), site[1], site[2]},
                    {{"axis", Index{-1}}, {"epsilon", site.get<float>("epsilon")}});
  return {transposed(y, order)};
}

}  // namespace

Spellings reduction_spellings() {
  return {
      accumulation("reduce_sum", "ReduceSum"),
      accumulation("reduce_product", "ReduceProd"),
      {"core.reduce_mean", write_mean},
      extremum("reduce_max", "ReduceMax"),
      extremum("reduce_min", "ReduceMin"),
      along_axis("softmax", "Softmax"),
      along_axis("log_softmax", "LogSoftmax"),
      {"core.cumsum", write_cumsum},
      {"core.argmax", write_argmax},
      {"core.argsort", write_argsort},
      {"core.moments", write_moments},
      {"core.layer_norm", write_layer_norm,
       [](const Node& node) { return node.input_specs()[0].dtype == DType::float32; }},
      {"core.matmul", [](const Site& site) { return Terms{op("MatMul", site.terms())}; }},
  };
}

}  // namespace parton::onnx::exporting
