#include "generator/kernels/lines.h"
#include "generator/kernels/ordering.h"
#include "generator/rules/rules.h"

namespace parton::opencl {
namespace {

Lines lines_of(const Application& a) {
  return lines_along(a.schedule, a.inputs[0], a.shape(0),
                     a.node.attrs().contains("axes") ? a.axes() : std::vector{a.axis()});
}

float epsilon_of(const Application& a) {
  return static_cast<float>(a.node.attrs().get<double>("epsilon"));
}

Expr apply_argsort(const Application& a) {
  Lines keys = lines_of(a);
  keys.terms = call("sort_key", {keys.terms});
  if (a.node.attrs().get<bool>("descending")) {
    keys.terms = call("xor", {keys.terms, literal(Scalar::of(Index{-1}))});
  }
  const Index inner = dense_strides(a.shape(0))[a.axis()];
  const Index outer = keys.count / inner;
  const View first_ones{{outer, inner, keys.extent},
                        {{0, outer}, {2, a.result_shape()[a.axis()]}, {1, inner}}};
  return cast(a.schedule.view(sorted_order(a.schedule, keys), first_ones), DType::int64);
}

Expr apply_layer_norm(const Application& a) {
  const Extents shape = a.shape(0);
  Extents features(shape.size() - a.axis(), 1);
  features[0] = shape[a.axis()];
  const auto by_feature = [&](int input) {
    return a.schedule.view(a.schedule.reusable(a.inputs[input], features[0]),
                           View::broadcast(features, shape));
  };
  const Expr gamma = by_feature(1);
  const Expr beta = by_feature(2);
  const Expr standard = standardized(a.schedule, lines_of(a), epsilon_of(a));
  return call("add", {call("multiply", {standard, gamma}), beta});
}

}  // namespace

void add_axis_rules(Rules& rules) {
  const auto reduction = [](const char* function) {
    return [=](const Application& a) { return reduce(a.schedule, lines_of(a), function); };
  };
  rules["core.reduce_sum"] = reduction("add");
  rules["core.reduce_product"] = reduction("multiply");
  rules["core.reduce_max"] = reduction("maximum");
  rules["core.reduce_min"] = reduction("minimum");
  rules["core.reduce_mean"] = [](const Application& a) { return mean(a.schedule, lines_of(a)); };
  rules["core.cumsum"] = [](const Application& a) { return running_sums(a.schedule, lines_of(a)); };
  rules["core.argmax"] = [](const Application& a) {
    return cast(first_maximum(a.schedule, lines_of(a)), DType::int64);
  };
  rules["core.argsort"] = apply_argsort;
  rules["core.softmax"] = [](const Application& a) {
    return softmax(a.schedule, lines_of(a), false);
  };
  rules["core.log_softmax"] = [](const Application& a) {
    return softmax(a.schedule, lines_of(a), true);
  };
  rules["core.moments"] = [](const Application& a) {
    return moments(a.schedule, lines_of(a), epsilon_of(a));
  };
  rules["core.layer_norm"] = apply_layer_norm;
}

}  // namespace parton::opencl
