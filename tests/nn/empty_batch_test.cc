// Data-parallel training can leave a process with no samples. Its step must change nothing.
#include "support/call.h"
#include "support/support.h"

namespace parton::test {
namespace {

// With `rows` in place of the extent -1.
Shape with_rows(Shape shape, std::int64_t rows) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == -1) shape[axis] = rows;
  }
  return shape;
}

struct BatchCase {
  std::string name;
  std::function<void(Fn&)> build;
  std::vector<Shape> inputs;
  Shape output;
  bool ends_with_labels = false;  // Or ids, or lengths.
};

template <class Layer, class... Args>
std::function<void(Fn&)> layer_made_of(Args... args) {
  return [=](Fn& net) {
    Block& layer = net.add("layer", Layer(args...));
    net.body = [&layer](const Tensors& inputs) { return layer(inputs); };
  };
}

void check_empty_batch(const BatchCase& tested, const HybridizeFlags& flags) {
  Fn net;
  tested.build(net);
  net.initialize();
  net.hybridize(flags);
  // The first batch settles the shapes, and the full one leaves gradients that must not linger.
  for (const std::int64_t rows : {0, 3, 0}) {
    CAPTURE(tested.name, flags.active, flags.backend, rows);
    Tensors inputs;
    for (const Shape& shape : tested.inputs) {
      inputs.push_back(random::uniform(with_rows(shape, rows)));
    }
    if (tested.ends_with_labels) inputs.back() = ones_like(inputs.back());
    inputs[0].attach_grad();
    const autograd::Record recording;
    const Tensor y = net(inputs)[0];
    y.backward();
    CHECK(y.shape() == with_rows(tested.output, rows));
    CHECK(inputs[0].grad().shape() == inputs[0].shape());
    for (const auto& [path, parameter] : net.collect_params()) {
      if (rows > 0 || parameter->grad_req() == GradReq::null) continue;
      CAPTURE(path);
      CHECK(parameter->grad().to_vector() == Floats(parameter->shape().num_elements(), 0));
    }
  }
}

void check_empty_batches(const std::vector<BatchCase>& cases) {
  for (const HybridizeFlags& flags : every_way()) {
    if (flags.forward_bulk_size == 1) continue;  // Scheduling does not depend on the rows.
    for (const BatchCase& tested : cases) check_empty_batch(tested, flags);
  }
}

TEST_CASE("layers give an empty batch no rows, and gradients of zero", "[nn]") {
  using namespace nn;
  const Shape images{-1, 2, 4, 4};
  const Shape tokens{-1, 5, 4};
  check_empty_batches({
      {"Dense", layer_made_of<Dense>(3, DenseOptions{"relu"}), {images}, {-1, 3}},
      {"Flatten", layer_made_of<Flatten>(), {images}, {-1, 32}},
      {"Conv2D", layer_made_of<Conv2D>(3, 3), {images}, {-1, 3, 2, 2}},
      {"Conv2DTranspose", layer_made_of<Conv2DTranspose>(3, 2), {images}, {-1, 3, 5, 5}},
      {"MaxPool2D", layer_made_of<MaxPool2D>(2), {images}, {-1, 2, 2, 2}},
      {"AvgPool2D", layer_made_of<AvgPool2D>(2), {images}, {-1, 2, 2, 2}},
      {"GlobalAvgPool2D", layer_made_of<GlobalAvgPool2D>(), {images}, {-1, 2, 1, 1}},
      {"Dropout", layer_made_of<Dropout>(0.5), {images}, images},
      {"PReLU", layer_made_of<PReLU>(2), {images}, images},
      {"Embedding", layer_made_of<Embedding>(7, 4), {{-1, 5}}, tokens, true},
      {"LayerNorm", layer_made_of<LayerNorm>(), {tokens}, tokens},
      {"GroupNorm", layer_made_of<GroupNorm>(2), {images}, images},
      {"InstanceNorm", layer_made_of<InstanceNorm>(), {images}, images},
      {"MultiHeadAttention", layer_made_of<MultiHeadAttention>(4, 2), {tokens}, tokens},
  });
}

TEST_CASE("recurrent layers and cells take an empty batch", "[nn]") {
  using namespace nn;
  const Shape sequences{2, -1, 4};
  const RecurrentOptions deep{.num_layers = 2, .dropout = 0.5, .bidirectional = true};
  const auto unrolled = [](Fn& net) {
    RecurrentCell& cells = net.add("cells", BidirectionalCell(LSTMCell(3), GRUCell(2)));
    net.body = [&cells](const Tensors& x) {
      return Tensors{cells.unroll(2, x[0], {{}, "TNC", x[1] + 1}).outputs};
    };
  };
  check_empty_batches({
      {"RNN", layer_made_of<RNN>(3), {sequences}, {2, -1, 3}},
      {"LSTM", layer_made_of<LSTM>(3, deep), {sequences}, {2, -1, 6}},
      {"GRU", layer_made_of<GRU>(3, RecurrentOptions{.layout = "NTC"}), {{-1, 2, 4}}, {-1, 2, 3}},
      {"cells", unrolled, {sequences, {-1}}, {2, -1, 5}, true},
  });
}

TEST_CASE("losses give an empty batch no values", "[nn]") {
  using namespace loss;
  const Shape rows{-1, 4};
  const Shape each{-1};
  check_empty_batches({
      {"L1", layer_made_of<L1>(), {rows, rows}, each},
      {"L2", layer_made_of<L2>(), {rows, rows, {-1, 1}}, each},
      {"Huber", layer_made_of<Huber>(), {rows, rows}, each},
      {"SoftmaxCrossEntropy", layer_made_of<SoftmaxCrossEntropy>(), {rows, each}, each, true},
      {"SigmoidBinaryCrossEntropy", layer_made_of<SigmoidBinaryCrossEntropy>(), {rows, rows}, each},
      {"KLDiv", layer_made_of<KLDiv>(), {rows, rows}, each},
      {"Hinge", layer_made_of<Hinge>(), {rows, rows}, each, true},
      {"Triplet", layer_made_of<Triplet>(), {rows, rows, rows}, each},
      {"CosineEmbedding", layer_made_of<CosineEmbedding>(), {rows, rows, each}, each, true},
  });
}

TEST_CASE("an empty batch leaves BatchNorm's moving statistics alone", "[nn]") {
  const Shape images{-1, 2, 4, 4};
  check_empty_batches({{"BatchNorm", layer_made_of<nn::BatchNorm>(), {images}, images}});
  const bool reports_statistics = GENERATE(false, true);
  for (const HybridizeFlags& flags : every_way()) {
    CAPTURE(reports_statistics, flags.active, flags.backend);
    Fn net;
    Parameter& scale = net.param("scale", {2}, {.init = init::One()});
    Parameter& mean = net.param("mean", {2}, {.init = init::Constant(3), .differentiable = false});
    Parameter& variance =
        net.param("variance", {2}, {.init = init::Constant(5), .differentiable = false});
    net.body = [&](const Tensors& x) {
      return Tensors{call("BatchNorm",
                          {x[0], scale.data(), scale.data(), mean.data(), variance.data()},
                          {{"output_mean_var", reports_statistics}})};
    };
    net.initialize();
    net.hybridize(flags);
    const autograd::Record recording;
    net(zeros(with_rows(images, 0))).backward();
    CHECK_CLOSE(mean.data(), full({2}, 3));
    CHECK_CLOSE(variance.data(), full({2}, 5));
  }
}

}  // namespace
}  // namespace parton::test
