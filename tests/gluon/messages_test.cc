// The usual mistakes get a message in the terms of the user's call, eagerly and hybridized.
#include "support/support.h"

namespace parton::test {
namespace {

// A block with inputs that it takes. Its cached trace then meets each mistake too.
class Misused {
 public:
  template <class B>
  Misused(B block, const Tensors& good)
      : block_(std::make_unique<B>(std::move(block))), good_(good) {
    block_->initialize();
  }

  Misused& refuses(const Tensors& bad, const Strings& phrases) {
    std::set<std::string> messages;
    for (const HybridizeFlags& flags : {HybridizeFlags{.active = false}, HybridizeFlags{},
                                        HybridizeFlags{.backend = backend_of({})}}) {
      block_->hybridize(flags);
      (*block_)(good_);
      messages.insert(error_of([&] { (*block_)(bad); }));
    }
    CAPTURE(messages);
    CHECK(messages.size() == 1);
    for (const std::string& phrase : phrases) CHECK_THAT(*messages.begin(), says(phrase));
    return *this;
  }

 private:
  std::unique_ptr<HybridBlock> block_;
  Tensors good_;
};

TEST_CASE("a loss explains labels that do not fit", "[messages]") {
  const Tensor scores = ones({4, 3});
  const Tensor classes = zeros({4});
  Misused(loss::SoftmaxCrossEntropy(), {scores, classes})
      .refuses({classes, scores}, {"(4,) and the labels (4, 3)", "predictions first"})
      .refuses({zeros({1}), ones({1, 3})}, {"seem swapped"})
      .refuses({cast(classes, DType::int64), scores}, {"seem swapped"})
      .refuses({scores, scores}, {"call for (4,)", "argmax(labels, -1)"})
      .refuses({scores, zeros({5})}, {"the labels have shape (5,)", "3 classes on axis 1"})
      .refuses({ones({4, 3, 7}), zeros({4, 7})}, {"if the classes are on axis 1"})
      .refuses({cast(scores, DType::int32), classes}, {"the predictions is int32"});
  Misused(loss::SoftmaxCrossEntropy({.sparse_label = false}), {scores, scores})
      .refuses({scores, classes}, {"one_hot(labels, 3)"});
  Misused(loss::L2(), {scores, scores})
      .refuses({scores, cast(scores, DType::int32)}, {"cast(labels, DType::float32)"})
      .refuses({scores, ones({5, 3})}, {"(5, 3)", "call for (4, 3)"})
      .refuses({scores, scores, ones({4})}, {"the weights have shape (4,)", "to (4, 1)"});
  Misused(loss::SigmoidBinaryCrossEntropy(), {scores, scores})
      .refuses({scores, full({4}, 2)}, {"one_hot(labels, 3)"})
      .refuses({scores, cast(scores, DType::boolean)}, {"the labels are bool"});
  Misused(loss::Triplet(), {scores, scores, scores})
      .refuses({scores, scores, ones({2, 3})}, {"the negatives are float32 (2, 3)"});
  Misused(loss::CosineEmbedding(), {scores, scores, ones({4})})
      .refuses({scores, ones({4}), scores}, {"the second vectors are float32 (4,)"})
      .refuses({scores, scores, ones({3})}, {"a 1 or -1 for each pair"});

  loss::Hinge hinge;
  hinge.hybridize({.active = GENERATE(false, true)});
  CHECK_ERROR(hinge(ones({4}), full({4}, 0.25)),
              says("a label is 0.25") && says("predictions first"));
}

TEST_CASE("a metric explains labels that do not fit", "[messages]") {
  const Tensor scores = full({4, 3}, 0.25);
  const Tensor classes = zeros({4});
  const auto check = [&](metric::Metric&& metric) {
    CHECK_ERROR(metric.update(scores, classes), says("seem swapped") && says("labels first"));
    CHECK_ERROR(metric.update(zeros({5}), scores), says("the labels have shape (5,)"));
  };
  check(metric::Accuracy());
  check(metric::TopKAccuracy(2));
  check(metric::CrossEntropy());
  check(metric::MAE());
  check(metric::RMSE());
  CHECK_ERROR(metric::TopKAccuracy(2).update(ones({4, 3}), scores), says("one-hot"));
  CHECK_ERROR(metric::Accuracy().update(full({4}, 0.25), classes), says("labels first"));
}

TEST_CASE("dense, convolution and pooling layers explain their inputs", "[messages]") {
  Misused(nn::Dense(2), {ones({4, 6})})
      .refuses({ones({6})}, {"(6,), but must be (batch, features=6)", "expand_dims(x, 0)"})
      .refuses({ones({4, 5})}, {"features=6", "its first call"})
      .refuses({ones({4, 2, 6})}, {"flattens to 12 features", "flatten = false"})
      .refuses({ones({4, 6}, DType::float64)}, {"is float64", "cast(x, DType::float32)"});
  Misused(nn::Dense(2, {.flatten = false}), {ones({4, 6})})
      .refuses({ones({4, 6, 5})}, {"5 features on axis 2, but the layer takes 6"});
  Misused(nn::Conv2D(2, 3), {ones({1, 3, 8, 8})})
      .refuses({ones({3, 8, 8})}, {"(batch, channels=3, height, width)", "expand_dims(x, 0)"})
      .refuses({ones({1, 8, 8, 3})}, {"transpose(x, {0, 3, 1, 2})"})
      .refuses({ones({8, 8, 3})}, {"transpose(expand_dims(x, 0), {0, 3, 1, 2})"})
      .refuses({ones({1, 3, 2, 8})}, {"at least (3, 3)"})
      .refuses({ones({1, 3, 8, 8}, DType::uint8)}, {"is uint8"});
  Misused(nn::Conv2D(2, 3), {ones({1, 1, 8, 8})}).refuses({ones({5, 8, 8})}, {"expand_dims(x, 1)"});
  Misused(nn::Conv1DTranspose(2, 3), {ones({1, 4, 8})})
      .refuses({ones({1, 8, 4})}, {"channels=4", "transpose(x, {0, 2, 1})"});
  Misused(nn::GELU(), {ones({2})})
      .refuses({ones({2}, DType::int32)}, {"GELU: the type of the input is int32"});
  Misused(nn::MaxPool2D(3), {ones({1, 3, 8, 8})})
      .refuses({ones({3, 8, 8})}, {"(batch, channels, height, width)"})
      .refuses({ones({1, 3, 2, 2})}, {"at least (3, 3)"});
}

TEST_CASE("normalization layers explain their inputs", "[messages]") {
  const Tensor images = ones({2, 4, 5, 5});
  const Tensor channels_last = ones({2, 5, 5, 4});
  const Strings transposing{"5 channels on axis 1, but the layer takes 4", "transpose(x"};
  Misused(nn::BatchNorm(), {images})
      .refuses({channels_last}, transposing)
      .refuses({ones({4, 5, 5})}, {"expand_dims(x, 0)"})
      .refuses({ones({4})}, {"from axis 1", "expand_dims(x, 0)"})
      .refuses({cast(images, DType::float64)}, {"is float64"});
  Misused(nn::InstanceNorm(), {images}).refuses({channels_last}, transposing);
  Misused(nn::PReLU(4), {images}).refuses({channels_last}, transposing);
  Misused(nn::GroupNorm(2), {images})
      .refuses({channels_last}, {"must divide into 2 groups"})
      .refuses({ones({2, 4})}, {"(batch, channels, ...)"});
  Misused(nn::LayerNorm(), {images}).refuses({channels_last}, {"4 features on axis 3"});
  Misused(nn::RMSNorm(), {images}).refuses({channels_last}, {"4 features on axis 3"});
}

TEST_CASE("recurrent layers and cells explain their inputs and states", "[messages]") {
  const Tensor x = ones({5, 3, 4});
  const Tensor state = zeros({1, 3, 2});
  Misused(nn::LSTM(2), {x, state, state})
      .refuses({ones({5, 4})}, {"(time, batch, features=4)", "expand_dims(x, 1)"})
      .refuses({ones({5, 3, 6}), state, state}, {"features=4"})
      .refuses({ones({3, 5, 4}), state, state}, {"state 0", "layout TNC", "begin_state(5)"})
      .refuses({x, state, zeros({3, 1, 2})}, {"state 1", "swapaxes"})
      .refuses({x, state, cast(state, DType::float64)}, {"state 1 is float64"});
  Misused(nn::GRU(2, {.layout = "NTC", .use_sequence_length = true}), {x, ones({5})})
      .refuses({x, ones({3})}, {"the lengths is (3,)", "layout NTC"});
  Misused(nn::GRUCell(2), {ones({3, 4}), zeros({3, 2})})
      .refuses({x, zeros({3, 2})}, {"call unroll()"})
      .refuses({ones({3, 6}), zeros({3, 2})}, {"features=4"})
      .refuses({ones({3, 4}), zeros({2, 2})}, {"state 0", "begin_state(3)"});
  Misused(nn::LSTMCell(2), {ones({3, 4}), zeros({3, 2}), zeros({3, 2})})
      .refuses({ones({3, 4}), zeros({3, 2}), zeros({3, 2}, DType::float64)},
               {"state 1 is float64"});

  nn::GRUCell cell(2);
  cell.initialize();
  CHECK_ERROR(cell.unroll(5, x), says("(batch, time=5, features)") && says("swapaxes"));
  CHECK_ERROR(cell.unroll(3, x, {.begin_state = {zeros({3, 2})}}), says("a batch of 5"));
  CHECK_ERROR(cell.unroll(3, x, {.valid_length = ones({3})}), says("valid_length is (3,)"));
  nn::ResidualCell residual(nn::GRUCell(2));
  residual.initialize();
  CHECK_ERROR(residual.unroll(3, x), says("cannot be added to the input"));
}

TEST_CASE("attention explains its inputs and its mask", "[messages]") {
  const Tensor x = ones({2, 3, 4});
  Misused(nn::MultiHeadAttention(4, 2), {x, x, ones({2, 3})})
      .refuses({ones({3, 4})}, {"(batch, length, features)", "expand_dims(x, 0)"})
      .refuses({ones({2, 3, 6})}, {"6 features on axis 2"})
      .refuses({x, ones({2, 3})}, {"{x, x, mask}"})
      .refuses({x, ones({5, 3, 4})}, {"the memory is (5, 3, 4)", "batch=2"})
      .refuses({x, x, x}, {"pass it once"})
      .refuses({x, x, ones({2, 5})}, {"the mask is (2, 5)", "(batch=2, keys=3)"});
}

TEST_CASE("text models explain their ids", "[messages]") {
  const Tensor ids = ones({2, 3});
  const zoo::BertOptions small{
      .vocabulary = 9, .units = 4, .hidden_units = 4, .layers = 1, .heads = 2, .max_length = 6};
  Misused(zoo::Bert(small), {ids})
      .refuses({ones({2, 7})}, {"the ids is (2, 7)", "max_length is 6"})
      .refuses({ones({4})}, {"(batch, length)", "expand_dims(x, 0)"})
      .refuses({ones({1})}, {"(batch, length)"})
      .refuses({ids, ones({2, 4})}, {"the mask is (2, 4)"})
      .refuses({ids, ids, zeros({2, 4})}, {"the token types is (2, 4)"});

  using Family = zoo::DecoderOptions::Family;
  zoo::DecoderOptions options{
      .vocabulary = 9, .units = 4, .hidden_units = 4, .layers = 1, .heads = 2, .max_length = 6};
  for (const Family family : {Family::llama, Family::gpt2}) {
    options.family = family;
    Misused(zoo::Decoder(options), {ids})
        .refuses({ones({4})}, {"(batch, length)", "expand_dims(x, 0)"})
        .refuses({ids, ones({2, 4})}, {"the mask is (2, 4)"});
  }
  zoo::Decoder gpt2(options);
  gpt2.initialize();
  in_every_mode(gpt2, [&] {
    KVCache cache;
    gpt2(ones({1, 6}), cache).data();
    CHECK_ERROR(gpt2(ones({1, 1}), cache).data(), says("longer than the model's max_length of 6"));
    CHECK_ERROR(gpt2(ones({1, 7})).data(), says("longer than the model's max_length of 6"));
  });
}

TEST_CASE("image models explain their images", "[messages]") {
  const Tensor images = ones({1, 3, 8, 8});
  const auto resnet = [] { return zoo::resnet(18, {.classes = 2, .width = 1}); };
  const auto vit = [] {
    return zoo::vit(
        {.image_size = 8, .patch_size = 4, .units = 4, .hidden_units = 4, .layers = 1, .heads = 2});
  };
  for (const auto& make : std::vector<std::function<zoo::ImageClassifier()>>{resnet, vit}) {
    Misused(make(), {images})
        .refuses({ones({3, 8, 8})}, {"the images is (3, 8, 8)", "expand_dims(x, 0)"})
        .refuses({ones({1, 8, 8, 3})}, {"the images is (1, 8, 8, 3)", "channels come last"})
        .refuses({ones({1, 1, 8, 8})}, {"channels=3"})
        .refuses({cast(images, DType::uint8)}, {"is uint8", "ToTensor()"});

    zoo::ImageClassifier fresh = make();
    CHECK_ERROR(fresh(images), says("initialize()"));
    fresh.initialize();
    CHECK_ERROR(fresh(ones({1, 8, 8, 3})), says("channels come last"));
    CHECK(fresh(images).shape()[0] == 1);
  }
  Misused(vit(), {images}).refuses({ones({1, 3, 12, 12})}, {"height=8, width=8", "image_size"});

  zoo::ImageClassifier squeezenet = zoo::squeezenet("1.1", 2);
  squeezenet.initialize(init::Zero());
  squeezenet.hybridize({.active = GENERATE(false, true)});
  CHECK_ERROR(squeezenet(ones({1, 3, 32, 32})), says("images of 32 x 32") && says("224 x 224"));
}

TEST_CASE("explaining a mistake leaves one trace for all shapes", "[messages]") {
  nn::HybridSequential net = small_mlp();
  net.hybridize();
  const Tensor before = net(ones({1, 2}));
  CHECK_ERROR(net(ones({1, 3})), says("0: the shape of the input is (1, 3)"));
  CHECK_ERROR(net.optimize_for(ones({2}), {.backend = backend_of({})}), says("expand_dims(x, 0)"));
  CHECK_CLOSE(slice_axis(net(ones({5, 2})), 0, 0, 1), before);
  CHECK(net.plan().cached_traces == 1);
}

}  // namespace
}  // namespace parton::test
