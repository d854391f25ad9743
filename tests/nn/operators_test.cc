// What MXNet 1.9.1 cannot answer on a CPU, checked against definitions.
#include <cmath>

#include "support/call.h"
#include "support/support.h"

namespace parton::test {
namespace {

// The result, then the gradient of its squares for each input.
Tensors differentiated(const std::function<Tensor(const Tensors&)>& forward, Tensors inputs) {
  for (Tensor& input : inputs) (input = input.detach()).attach_grad();
  const autograd::Record recording(autograd::is_training());
  const Tensor y = forward(inputs);
  Tensors results = autograd::grad({square(y)}, inputs);
  results.insert(results.begin(), y);
  return results;
}

void check_equivalent(const std::function<Tensor(const Tensors&)>& actual,
                      const std::function<Tensor(const Tensors&)>& expected,
                      const Tensors& inputs) {
  const Tensors got = differentiated(actual, inputs);
  const Tensors wanted = differentiated(expected, inputs);
  for (std::size_t i = 0; i < got.size(); ++i) {
    CAPTURE(i);
    CHECK_CLOSE(got[i], wanted[i]);
  }
}

TEST_CASE("convolutions with the channels last are the usual ones transposed", "[nn]") {
  const std::string op = GENERATE("Convolution", "Deconvolution");
  const Options attrs{{"kernel", Shape{3, 2}}, {"stride", Shape{2, 1}}, {"pad", Shape{1, 0}},
                      {"num_filter", 6},       {"num_group", 2},        {"no_bias", false}};
  Options last = attrs;
  last.set("layout", "NHWC");
  const auto turned = [&](const Tensors& x) { return call(op, x, last); };
  const auto plain = [&](const Tensors& x) {
    const Shape axes{0, 3, 1, 2};
    return transpose(call(op, {transpose(x[0], axes), transpose(x[1], axes), x[2]}, attrs),
                     {0, 2, 3, 1});
  };
  const Tensors inputs{random::normal({2, 5, 7, 4}),
                       random::normal(op == "Convolution" ? Shape{6, 3, 2, 2} : Shape{4, 3, 2, 3}),
                       random::normal({6})};
  check_equivalent(turned, plain, inputs);
  for (const std::string& backend : backend_names()) {
    if (backend != "hpu" && backend != "onednn") continue;
    Fn net(std::function([&](const Tensor& x) { return turned({x, inputs[1], inputs[2]}); }));
    // hpu takes the lowering, and onednn must decline the layout.
    CHECK(net.optimize_for(inputs[0], {.backend = backend}).subgraphs.size() ==
          (backend == "hpu" ? 1 : 0));
    CHECK_CLOSE(net(inputs[0]), plain(inputs));
  }
}

TEST_CASE("'same' pooling has a window at every stride", "[nn]") {
  const Tensor x = reshape(vector_of({1, 5, 2, 0, 3, -4, -2}), {1, 1, 7});
  Fn net(std::function([](const Tensor& line) {
    return call("Pooling", {line},
                {{"kernel", Shape{3}}, {"stride", Shape{2}}, {"pooling_convention", "same"}});
  }));
  for (const HybridizeFlags& flags : every_way()) {
    net.hybridize(flags);
    CHECK(net(x).to_vector() == Floats{5, 3, 3, -2});
  }
}

TEST_CASE("im2col turns a convolution over any number of axes into a product", "[nn]") {
  const Shape kernel = GENERATE(Shape{3}, Shape{2, 3, 2});
  Shape image{1, 2}, filters{4, 2};
  for (const std::int64_t extent : kernel) {
    image.push_back(extent + 2);
    filters.push_back(extent);
  }
  const Shape pad = Shape::filled(kernel.rank(), 1);
  check_equivalent(
      [&](const Tensors& x) {
        const Tensor columns = call("im2col", {x[0]}, {{"kernel", kernel}, {"pad", pad}});
        return dot(flatten(x[1]), reshape(columns, {-3, 0}));
      },
      [&](const Tensors& x) {
        return reshape(convolution(x[0], x[1], {}, {.pad = pad}), {4, -1});
      },
      {random::normal(image), random::normal(filters)});
}

TEST_CASE("a deformable convolution with no offsets is a plain one, over several blocks", "[nn]") {
  const Options attrs{{"kernel", Shape{3, 3}},
                      {"pad", Shape{1, 1}},
                      {"num_filter", 4},
                      {"num_group", 2},
                      {"no_bias", true}};
  check_equivalent(
      [&](const Tensors& x) {
        return call("_contrib_DeformableConvolution", {x[0], zeros({2, 18, 17, 19}), x[1]}, attrs);
      },
      [&](const Tensors& x) { return call("Convolution", x, attrs); },
      {random::normal({2, 6, 17, 19}), random::normal({4, 3, 3, 3})});
}

TEST_CASE("a masked softmax is that of the elements that the mask keeps", "[nn]") {
  const bool logarithm = GENERATE(false, true);
  const std::string op = logarithm ? "masked_log_softmax" : "_npx_masked_softmax";
  const auto masked = [&](const Tensor& x, const Floats& mask) {
    return call(op, {x, cast(reshape(vector_of(mask), {3, 1}), DType::boolean)},
                {{"axis", 1}, {"temperature", 2}});
  };
  const Tensor x = random::normal({2, 3, 4});
  check_equivalent(
      [&](const Tensors& in) {
        return slice_axis(masked(in[0], {0, 1, 1}), 1, 1);
      },
      [&](const Tensors& in) {
        const Tensor kept = slice_axis(in[0], 1, 1) / 2;
        return logarithm ? log_softmax(kept, 1) : softmax(kept, 1);
      },
      {x});
  const float nothing = logarithm ? -INFINITY : 0;
  CHECK(slice_axis(masked(x, {0, 1, 1}), 1, 0, 1).to_vector() == Floats(8, nothing));
  CHECK(masked(x, {0, 0, 0}).to_vector() == Floats(24, nothing));
}

TEST_CASE("attention spreads evenly where its mask allows nothing, in every type", "[nn]") {
  const DType dtype = GENERATE(DType::float32, DType::float16, DType::bfloat16);
  nn::MultiHeadAttention attention(1, 1, {.use_bias = false});
  attention.initialize(init::One());
  attention.cast(dtype);
  const Tensor memory = cast(reshape(vector_of({1, 3}), {1, 2, 1}), dtype);
  const Tensor mask = cast(reshape(vector_of({0, 0, 1, 0}), {1, 2, 2}), dtype);
  CHECK(attention({ones({1, 2, 1}, dtype), memory, mask})[0].to_vector() == Floats{2, 1});
}

TEST_CASE("the normalizations that MXNet has only on MKLDNN, or from 2.0 on", "[nn]") {
  const autograd::ModeScope mode(GENERATE(false, true));
  const Tensors inputs{random::normal({3, 4, 5}), random::normal({4}), random::normal({4})};
  const auto batch = [](const std::string& op, Tensors x) {
    x.insert(x.end(), {full({4}, 0.5), full({4}, 2)});
    return call(op, x, {{"fix_gamma", false}});
  };
  check_equivalent([&](const Tensors& x) { return batch("_contrib_BatchNormWithReLU", x); },
                   [&](const Tensors& x) { return relu(batch("CuDNNBatchNorm", x)); }, inputs);
  const Options groups{{"num_groups", 2}};
  check_equivalent([&](const Tensors& x) { return call("_npx_group_norm", x, groups); },
                   [&](const Tensors& x) {
                     const Tensor plain = call("GroupNorm", {x[0], ones({2}), zeros({2})}, groups);
                     return plain * expand_dims(x[1], 1) + expand_dims(x[2], 1);
                   },
                   inputs);
  const Tensor half = cast(inputs[0], DType::float16);
  CHECK_SAME(
      batch("BatchNorm", {half, inputs[1], inputs[2]}),
      cast(batch("BatchNorm", {cast(half, DType::float32), inputs[1], inputs[2]}), DType::float16));
}

TEST_CASE("under out_grad, the output's gradient scales that of SoftmaxOutput", "[nn]") {
  const Tensor x = random::normal({2, 3});
  const Tensors results = differentiated(
      [](const Tensors& in) {
        return call("SoftmaxOutput", {in[0], zeros({2})}, {{"out_grad", true}});
      },
      {x});
  CHECK_CLOSE(results[1], (softmax(x) - vector_of({1, 0, 0})) * softmax(x) * 2);
}

TEST_CASE("attributes that exports carry and that mean nothing to MXNet", "[nn]") {
  const Tensor x = ones({1, 1, 2});
  CHECK(call("_npx_pooling", {x}, {{"global_pool", true}, {"output_size", "None"}}).item() == 1);
  CHECK(call("zeros_like", {x}, {{"dtype", "int64"}}).dtype() == DType::float32);
}

TEST_CASE("coordinates and indices far out of range read nothing", "[nn]") {
  const float wild = GENERATE(NAN, INFINITY, -INFINITY, 3e38F, -3e38F, 1e9F, -1e9F);
  CAPTURE(wild);
  const Tensor x = ones({1, 4, 3, 3});
  const auto check = [&](const std::function<Tensor(const Tensor&)>& forward, float most) {
    const Tensors results = differentiated([&](const Tensors& in) { return forward(in[0]); }, {x});
    for (const float value : results[0].to_vector()) CHECK((value >= 0 && value <= most));
    CHECK(std::isfinite(sum(results[1]).item()));
  };
  const Tensor regions = reshape(vector_of({wild, 0, 0, 2,    2,    0, wild,  0,     2,    2,
                                            0,    0, 0, wild, wild, 0, -wild, -wild, wild, wild}),
                                 {4, 5});
  constexpr float one = 1.000001F;
  check([&](const Tensor& in) { return vision::roi_pool(in, regions, {2, 2}, 1); }, one);
  check([&](const Tensor& in) { return vision::roi_align(in, regions, {2, 2}, 1); }, one);
  check([&](const Tensor& in) { return vision::roi_align(in, regions, {2, 2}, 1, 2, true); }, one);
  check(
      [&](const Tensor& in) {
        return call("_contrib_PSROIPooling", {in, regions},
                    {{"spatial_scale", 1}, {"output_dim", 1}, {"pooled_size", 2}});
      },
      one);
  const auto filled = [&](const Shape& shape) {
    return Tensor::from(Floats(shape.num_elements(), wild), shape);
  };
  check([&](const Tensor& in) { return vision::grid_sample(in, filled({1, 2, 2, 2})); }, 0);
  check(
      [&](const Tensor& in) {
        return call("_contrib_DeformableConvolution",
                    {in, filled({1, 2, 3, 3}), ones({1, 4, 1, 1})},
                    {{"kernel", Shape{1, 1}}, {"num_filter", 1}, {"no_bias", true}});
      },
      0);
  CHECK(vision::box_nms(filled({2, 3, 6}), {.id_index = 0}).shape() == Shape{2, 3, 6});
  CHECK(call("_contrib_Proposal", {filled({1, 24, 2, 2}), filled({1, 48, 2, 2}), filled({1, 3})})
            .shape() == Shape{300, 5});
  CHECK_ERROR(call("CTCLoss", {ones({2, 1, 3}), full({1, 1}, 3)}), says("there are 3 classes"));
  CHECK_ERROR(call("_contrib_box_encode", {ones({1, 1}), ones({1, 1}), ones({1, 1, 4}),
                                           ones({1, 1, 4}), ones({4}), ones({4})}),
              says("matched with box 1, but there are 1"));
}

TEST_CASE("empty inputs give empty results", "[nn]") {
  const Tensor x = ones({1, 2, 3, 3});
  const Tensors results = differentiated(
      [](const Tensors& in) {
        return vision::roi_align(in[0], zeros({0, 5}), {2, 2}, 1);
      },
      {x});
  CHECK(results[0].shape() == Shape{0, 2, 2, 2});
  CHECK_SAME(results[1], zeros_like(x));
  CHECK(vision::box_nms(zeros({2, 0, 6})).shape() == Shape{2, 0, 6});
  CHECK(vision::box_iou(ones({3, 4}), zeros({0, 4})).shape() == Shape{3, 0});
  CHECK(vision::resize_bilinear(zeros({0, 2, 3, 3}), 5, 4).shape() == Shape{0, 2, 5, 4});
  const Tensors last =
      invoke("RNN", {zeros({0, 1, 1}), ones({4}), full({1, 1, 1}, 7)},
             {{"mode", "rnn_relu"}, {"state_size", 1}, {"num_layers", 1}, {"state_outputs", true}});
  CHECK(last[1].item() == 7);
}

TEST_CASE("the typed functions for vision", "[nn]") {
  const Tensor x = reshape(vector_of({0, 2, 4, 6}), {1, 1, 2, 2});
  CHECK(vision::resize_bilinear(x, 3, 2).to_vector() == Floats{0, 2, 2, 4, 4, 6});
  CHECK(vision::resize_like(x, zeros({1, 1, 2, 4}), false).to_vector() ==
        Floats{0, 0.5, 1.5, 2, 4, 4.5, 5.5, 6});
  CHECK_SAME(vision::adaptive_avg_pool(vision::upsample_nearest(x, 2), 2, 2), x);
  CHECK(vision::pad_image(x, {0, 1, 1, 0}, "reflect").to_vector() ==
        Floats{2, 0, 2, 6, 4, 6, 2, 0, 2});
  CHECK(vision::pad_image(x, {1, 0, 0, 0}, "constant", 9).to_vector() == Floats{9, 9, 0, 2, 4, 6});
  CHECK(vision::grid_sample(x, reshape(vector_of({0, 1}), {1, 2, 1, 1})).item() == 5);
  const Tensor whole = reshape(vector_of({0, 0, 0, 2, 2}), {1, 5});
  CHECK(vision::roi_pool(x, whole, {1, 2}, 0.5).to_vector() == Floats{4, 6});
  CHECK(vision::roi_align(x, whole, {1, 1}, 0.5).item() == 3);
  CHECK(vision::anchor_boxes(zeros({1, 1, 1, 1}), {0.5}, {1, 4}).to_vector() ==
        Floats{0.25, 0.25, 0.75, 0.75, 0, 0.375, 1, 0.625});
  const Tensor boxes = reshape(vector_of({0, 0, 2, 2, 0.5, 0, 0, 2, 1, 0.75}), {2, 5});
  CHECK(vision::box_iou(slice_axis(boxes, 1, 0, 4), slice_axis(boxes, 1, 0, 4)).to_vector() ==
        Floats{1, 0.5, 0.5, 1});
  CHECK(vision::box_nms(boxes, {.overlap_thresh = 0.4, .coord_start = 0, .score_index = 4})
            .to_vector() == Floats{0, 0, 2, 1, 0.75, -1, -1, -1, -1, -1});
}

}  // namespace
}  // namespace parton::test
