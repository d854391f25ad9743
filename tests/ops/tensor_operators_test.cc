// What MXNet 1.9.1's answers cannot check: bad indices, chance, 16-bit training and 2.0's forms.
#include <cmath>

#include "support/call.h"
#include "support/support.h"

namespace parton::test {
namespace {

Tensor counting(const Shape& shape) {
  return reshape(arange(0, static_cast<double>(shape.num_elements())), shape);
}

Tensor gradient_of(Tensor x, const std::function<Tensor(const Tensor&)>& function) {
  x = x.detach();
  x.attach_grad();
  const autograd::Record recording;
  return autograd::grad({function(x)}, {x})[0];
}

TEST_CASE("the typed functions mean what their header says", "[ops]") {
  const Tensor x = counting({2, 3});
  const Tensor ids = vector_of({2, 0});
  CHECK(slice(x, {{1}, {.step = -2}}).to_vector() == Floats{5, 3});
  CHECK(flip(x, {-1}).to_vector() == Floats{2, 1, 0, 5, 4, 3});
  CHECK(tile(ids, {2}).to_vector() == Floats{2, 0, 2, 0});
  CHECK(repeat(ids, 2, 0).to_vector() == Floats{2, 2, 0, 0});
  CHECK(stack({ids, ids + 1}, 1).to_vector() == Floats{2, 3, 0, 1});
  CHECK(slice_like(x, eye(2)).to_vector() == Floats{0, 1, 3, 4});
  CHECK(broadcast_like(sum(x, {1}, true), x).to_vector() == Floats{3, 3, 3, 12, 12, 12});
  CHECK_SAME(depth_to_space(space_to_depth(counting({1, 1, 4, 2}), 2), 2), counting({1, 1, 4, 2}));
  CHECK(take(x, ids, 1).to_vector() == Floats{2, 0, 5, 3});
  CHECK(one_hot(ids, 3).to_vector() == Floats{0, 0, 1, 1, 0, 0});
  const Tensor corners = reshape(vector_of({0, 1, 2, 0}), {2, 2});
  CHECK(scatter_nd(gather_nd(x, corners), corners, {2, 3}).to_vector() == Floats{0, 0, 2, 3, 0, 0});
  const auto overwritten = [&](const Tensor& v) {
    return call("_scatter_set_nd", {v, ids, corners}, {{"shape", x.shape()}});
  };
  CHECK(overwritten(x + 1).to_vector() == Floats{1, 2, 2, 0, 5, 6});
  CHECK(gradient_of(x, overwritten).to_vector() == Floats{1, 1, 0, 0, 1, 1});
  CHECK(sort(x, 1, false).to_vector() == Floats{2, 1, 0, 5, 4, 3});
  CHECK(argsort(vector_of({NAN, 1, -INFINITY, 1})).to_vector() == Floats{2, 1, 3, 0});
  const auto [values, indices] = topk(x * 2, 1);
  CHECK(values.to_vector() == Floats{4, 10});
  CHECK(indices.to_vector() == Floats{2, 2});
  CHECK(cumsum(x, -1).to_vector() == Floats{0, 1, 3, 3, 7, 12});
  CHECK(norm(vector_of({3, 4})).item() == 5);
  CHECK(prod(zeros({0})).item() == 1);
  CHECK(arange_like(x, 1).to_vector() == Floats{0, 1, 2});
  CHECK(mod(vector_of({-1, 4}), 3).to_vector() == Floats{2, 1});
  CHECK(logical_or(logical_not(ids), logical_and(ids, ids)).to_vector() == Floats{1, 1});
  CHECK((round(vector_of({-2.5})) + trunc(vector_of({1.9}))).item() == -2);
  CHECK_CLOSE(log1p(expm1(x)), x);
  CHECK_SAME(einsum("ik,jk", {x, x}), dot(x, x, {.transpose_b = true}));
  CHECK_SAME(matmul(x, transpose(x)), dot(x, x, {.transpose_b = true}));
  const Tensor lengths = vector_of({2, 1, 2});
  CHECK(sequence_mask(x, lengths, -1).to_vector() == Floats{0, 1, 2, 3, -1, 5});
  CHECK(sequence_last(x, lengths).to_vector() == Floats{3, 1, 5});
  CHECK(sequence_reverse(x, lengths).to_vector() == Floats{3, 1, 5, 0, 4, 2});
}

TEST_CASE("an index that is out of range never leaves the tensor", "[ops]") {
  const float index = GENERATE(3.0F, -4.0F, 1e30F, -INFINITY);
  const bool high = index > 0;
  const Tensor x = vector_of({10, 20, 30});
  const Tensor column = reshape(x, {3, 1});
  const Tensor one = vector_of({index});
  const Tensor coordinates = reshape(one, {1, 1});
  CHECK(take(x, one).item() == (high ? 30 : 10));
  CHECK(embedding(one, column).item() == (high ? 30 : 10));
  CHECK(pick(x, one).item() == (high ? 30 : 10));
  CHECK(call("take", {x, one}, {{"mode", "wrap"}}).item() >= 10);
  CHECK(sum(one_hot(one, 3)).item() == 0);
  CHECK(sequence_last(column, one).item() == (high ? 30 : 0));
  CHECK(sequence_reverse(column, one).to_vector()[0] == (high ? 30 : 10));
  CHECK(sum(sequence_mask(column, one)).item() == (high ? 60 : 0));
  CHECK(gradient_of(x, [&](const Tensor& v) { return take(v, one); }).to_vector() ==
        (high ? Floats{0, 0, 1} : Floats{1, 0, 0}));
  const std::string refusal = "out of range for an extent of 3";
  CHECK_ERROR(call("take", {x, one}, {{"mode", "raise"}}), says(refusal));
  CHECK_ERROR(gather_nd(x, coordinates), says(refusal));
  CHECK_ERROR(scatter_nd(one, coordinates, {3}), says(refusal));
  CHECK_ERROR(call("_scatter_set_nd", {x, one, coordinates}, {{"shape", 3}}), says(refusal));
  CHECK_ERROR(call("_contrib_index_copy", {x, one, one}), says(refusal));
  CHECK_ERROR(take(zeros({0}), one), says("out of range for an extent of 0"));
}

TEST_CASE("attributes that do not fit the input are refused", "[ops]") {
  const Tensor x = counting({2, 3});
  CHECK_ERROR(slice(x, {{.step = 0}}), says("a step cannot be 0"));
  CHECK_ERROR(slice(x, {{}, {}, {}}), says("no longer than the shape"));
  CHECK_ERROR(slice_like(x, eye(3)), says("3 cannot be cut from it"));
  CHECK_ERROR(tile(x, {-1}), says("'reps' is -1"));
  CHECK_ERROR(topk(x, 4), says("'k' is 4, but the axis has extent 3"));
  CHECK_ERROR(flip(x, {2}), says("has no axis 2"));
  CHECK_ERROR(depth_to_space(reshape(x, {1, 6, 1, 1}), 2), says("6 channels"));
  CHECK_ERROR(gather_nd(x, eye(3)), says("first extent must be at most 2"));
  CHECK_ERROR(sequence_mask(x, ones({2})), says("'sequence_length' has shape (2,)"));
  CHECK_ERROR(matmul(x, x), says("extents are 3 and 2"));
  CHECK_ERROR(einsum("ijk", {x}), says("does not fit shape (2, 3)"));
  CHECK_ERROR(einsum("ij->k", {x}), says("be an input's"));
  CHECK_ERROR(einsum("ij,jk", {x, x}), says("extents 3 and 2 meet"));
  CHECK_ERROR(call("_split_v2", {x}, {{"indices", Shape{0, 2, 1}}}), says("rise from 0"));
  CHECK_ERROR(call("_npi_norm", {x}, {{"axis", Shape{0, 1}}}), says("Frobenius"));
  CHECK_ERROR(call("_random_gamma", {}, {{"alpha", 0}}), says("a positive shape and scale"));
}

TEST_CASE("samples have the mean and the variance of their distribution", "[ops]") {
  struct Row {
    std::string name;
    std::vector<std::pair<std::string, double>> parameters;
    double mean;
    double variance;
  };
  const std::vector<Row> rows{{"uniform", {{"low", 1}, {"high", 4}}, 2.5, 0.75},
                              {"normal", {{"loc", -1}, {"scale", 2}}, -1, 4},
                              {"exponential", {{"lam", 2}}, 0.5, 0.25},
                              {"gamma", {{"alpha", 0.5}, {"beta", 3}}, 1.5, 4.5},
                              {"poisson", {{"lam", 40}}, 40, 40},
                              {"negative_binomial", {{"k", 3}, {"p", 0.4}}, 4.5, 11.25},
                              {"generalized_negative_binomial", {{"mu", 2}, {"alpha", 0.5}}, 2, 4}};
  static constexpr int count = 40000;
  const auto check_moments = [](const Tensor& samples, double average, double variance) {
    REQUIRE(samples.shape().num_elements() == count);
    const Tensor x = cast(samples, DType::float64);
    CHECK(std::abs(mean(x).item() - average) < 5 * std::sqrt(variance / count));
    CHECK(std::abs(mean(square(x - average)).item() / variance - 1) < 0.1);
  };
  random::seed(3);
  for (const auto& [name, parameters, average, variance] : rows) {
    INFO(name);
    Options attrs;
    Tensors tensors;
    for (const auto& [key, value] : parameters) {
      attrs.set(key, value);
      tensors.push_back(full({2}, value));
    }
    check_moments(call("_random_" + name + "_like", {zeros({count})}, attrs), average, variance);
    check_moments(call("_sample_" + name, tensors, {{"shape", count / 2}}), average, variance);
    if (name == "uniform" || name == "normal") {
      Options open{{parameters[0].first, "None"}, {parameters[1].first, parameters[1].second}};
      open.set("size", Shape{count / 2, 2});
      check_moments(call("_npi_" + name, {tensors[0]}, open), average, variance);
      open.set("size", count / 2);
      check_moments(call("_npi_" + name + "_n", {tensors[0]}, open), average, variance);
    }
    attrs.set("shape", count);
    check_moments(call("_random_" + name, {}, attrs), average, variance);
  }
  check_moments(call("_random_randint", {}, {{"low", -1}, {"high", 3}, {"shape", count}}), 0.5,
                1.25);
  const Tensor chances = vector_of({0.2, 0, 0.8});
  const Tensors drawn =
      invoke("_sample_multinomial", {chances}, {{"shape", count}, {"get_prob", true}});
  check_moments(drawn[0], 1.6, 0.64);
  CHECK_CLOSE(drawn[1], log(take(chances, drawn[0])));
  const Tensor shuffled = call("_shuffle", {arange(0, 50)});
  CHECK(shuffled.to_vector() != arange(0, 50).to_vector());
  CHECK_SAME(sort(shuffled), arange(0, 50));

  const Tensor centres = vector_of({0, 100});
  const Tensor rows_of_three = call("_sample_normal", {centres, zeros({2})}, {{"shape", 3}});
  CHECK(rows_of_three.to_vector() == Floats{0, 0, 0, 100, 100, 100});
}

TEST_CASE("random operators pass gradients through what they drew", "[ops][autograd]") {
  Tensor y;
  const Tensor scale = full({50}, 2);
  const Tensor by_scale = gradient_of(scale, [&](const Tensor& x) {
    return y = call("_npi_normal", {x}, {{"loc", 1}, {"scale", "None"}});
  });
  CHECK_CLOSE(by_scale, (y - 1) / 2);

  const Tensor chances = vector_of({0.25, 0.75});
  const Tensor by_chance = gradient_of(chances, [&](const Tensor& x) {
    const Tensors drawn = invoke("_sample_multinomial", {x}, {{"shape", 9}, {"get_prob", true}});
    y = drawn[0];
    return drawn[1];
  });
  CHECK_CLOSE(by_chance, sum(one_hot(y, 2), {0}) / chances);

  const Tensor slopes = gradient_of(-scale, [&](const Tensor& x) {
    return y = call("LeakyReLU", {x}, {{"act_type", "rrelu"}});
  });
  CHECK_CLOSE(slopes, y / -2);
  CHECK(min(slopes).item() >= 0.125);
  CHECK(min(slopes).item() + 0.1 < max(slopes).item());
  CHECK(max(slopes).item() <= 0.334F);
}

TEST_CASE("MXNet 2.0's operators and spellings follow their definitions", "[ops]") {
  const Tensor x = vector_of({-3, -0.5, 0.25, 2});
  const auto check_function = [&](const char* op, const char* kind, const auto& definition) {
    const auto applied = [&](const Tensor& v) { return call(op, {v}, {{"act_type", kind}}); };
    CHECK_CLOSE(applied(x), definition(x));
    CHECK_CLOSE(gradient_of(x, applied), gradient_of(x, definition));
  };
  check_function("Activation", "log_sigmoid", [](const Tensor& v) { return log(sigmoid(v)); });
  check_function("Activation", "mish", [](const Tensor& v) { return v * tanh(log1p(exp(v))); });
  check_function("LeakyReLU", "gelu_erf", [](const Tensor& v) { return gelu(v); });
  check_function("LeakyReLU", "gelu_tanh", [](const Tensor& v) {
    return v / 2 * (tanh((v + pow(v, 3) * 0.044715) * std::sqrt(2 / M_PI)) + 1);
  });

  const Tensor ids = cast(vector_of({-7, 7, -1}), DType::int32);
  const Tensor table = counting({2, 3});
  CHECK(call("_npi_floor_divide_scalar", {ids}, {{"scalar", 2}}).to_vector() == Floats{-4, 3, -1});
  CHECK(call("_npi_rfloor_divide_scalar", {x}, {{"scalar", 1}}).to_vector() ==
        Floats{-1, -2, 4, 0});
  CHECK(call("_npi_logical_and", {ids > 0, ones({3})}).to_vector() == Floats{0, 1, 0});
  CHECK(call("_npi_triu", {table}, {{"k", 1}}).to_vector() == Floats{0, 1, 2, 0, 0, 5});
  CHECK(call("_npi_advanced_indexing", {table, slice(ids, {{2}})}).to_vector() == Floats{3, 4, 5});
  CHECK(call("_npi_repeats", {table}, {{"repeats", "[2]"}, {"axis", 0}}).shape() == Shape{4, 3});
  const Options total{{"axis", "[1]"}, {"dtype", "None"}, {"initial", "None"}, {"keepdims", 0}};
  CHECK(call("_npi_sum", {table}, total).to_vector() == Floats{3, 12});
  const Options filling{{"shape", "[]"},   {"dtype", "None"},     {"int_value", 0},
                        {"uint_value", 0}, {"double_value", 1.5}, {"value_type", 2}};
  CHECK(call("_npi_full", {}, filling).item() == 1.5);
}

TEST_CASE("16-bit networks compute in float32, and train", "[ops][autograd]") {
  const DType dtype = GENERATE(DType::float16, DType::bfloat16);
  // In either type, a running sum would stop growing long before this.
  CHECK(sum(ones({4096}, dtype)).item() == 4096);
  CHECK(sum(ones({4096}, dtype)).dtype() == dtype);

  random::seed(1);
  const Tensor images = cast(random::normal({2, 3, 6, 6}), dtype);
  const Tensor filters = cast(random::normal({4, 3, 3, 3}, 0, 0.2), dtype);
  Fn net([&](const Tensor& weight) {
    const Tensor features = tanh(convolution(cast(images, weight.dtype()), weight));
    // As in MXNet, BatchNorm's parameters stay in float32.
    const Tensor normalized = batch_norm(features, ones({4}), zeros({4}), zeros({4}), ones({4}),
                                         {.use_global_stats = true});
    return pick(log_softmax(flatten(slice(normalized, {{}, {}, {1}}))), vector_of({5, 7}));
  });
  const auto loss = [&](const Tensor& weight) { return net(weight); };
  const Tensor expected = gradient_of(cast(filters, DType::float32), loss);
  for (const HybridizeFlags& flags : every_way()) {
    net.hybridize(flags);
    const Tensor gradient = gradient_of(filters, loss);
    CHECK(gradient.dtype() == dtype);
    CHECK(relative_error(cast(gradient, DType::float32), expected) <
          (dtype == DType::float16 ? 0x1p-7 : 0x1p-4));
  }
}

}  // namespace
}  // namespace parton::test
