// Labels, ids, masks and files that make no sense.
#include <cmath>

#include "support/support.h"

namespace parton::test {
namespace {

Tensor matrix_of(const Floats& values, std::int64_t rows) {
  return Tensor::from(values, {rows, std::ssize(values) / rows});
}

// In every mode, and again after an export, partitioned or not.
void check_refusal(HybridBlock& block, const Tensors& good, const Tensors& bad,
                   const std::string& message) {
  CAPTURE(message);
  const Strings names = good.size() == 1   ? Strings{"data"}
                        : good.size() == 2 ? Strings{"data0", "data1"}
                                           : Strings{"data0", "data1", "data2"};
  const auto check = [&](HybridBlock& tested) {
    CHECK(std::isfinite(sum(tested(good)[0]).item()));
    CHECK_ERROR(tested(bad)[0].data(), says(message));
  };
  in_every_mode(block, [&] { check(block); });
  for (const std::string& backend : {std::string(), backend_of({})}) {
    block.hybridize({.backend = backend});
    block(good);
    SymbolBlock imported = TempFolder().round_trip(block, names);
    check(imported);
  }
}

TEST_CASE("a label or an id that names nothing is an error, with its value and range", "[checks]") {
  const auto [value, shown] = GENERATE(table<float, std::string>(
      {{3, "3"}, {-1, "-1"}, {-100, "-100"}, {0.5F, "0.5"}, {NAN, "nan"}, {INFINITY, "inf"}}));
  const std::string problem = " is " + shown + ", but must be a whole number from 0 to 2";
  const Tensor scores = matrix_of({0, 1, 5, 2, 2, 2}, 2);
  const Tensor good = vector_of({2, 0});
  const Tensor bad = vector_of({2, value});
  loss::SoftmaxCrossEntropy loss;
  check_refusal(loss, {scores, good}, {scores, bad}, "a label" + problem);
  nn::Embedding embedding(3, 2);
  embedding.initialize();
  check_refusal(embedding, {good}, {bad}, "an index" + problem);

  const auto check_metric = [&](metric::Metric&& metric) {
    CHECK_ERROR(metric.update(bad, scores), says("a label" + problem));
    CHECK(metric.totals().count == 0);
  };
  check_metric(metric::Accuracy());
  check_metric(metric::TopKAccuracy(2));
  check_metric(metric::CrossEntropy());
}

TEST_CASE("an id is refused in a type that may have rounded it", "[checks]") {
  nn::Embedding embedding(1000, 2);
  embedding.initialize();
  CHECK(embedding(full({1}, 255, DType::bfloat16)).shape() == Shape{1, 2});
  CHECK_ERROR(embedding(full({1}, 997, DType::bfloat16)),
              says("bfloat16 rounds whole numbers from 256"));
  CHECK_ERROR(embedding(full({1}, 1000, DType::int64)), says("from 0 to 999"));
}

TEST_CASE("MXNet's own operators still clip", "[checks]") {
  const Tensor table = matrix_of({1, 2, 3, 4}, 2);
  CHECK(embedding(vector_of({7}), table).to_vector() == Floats{3, 4});
  CHECK(pick(table, vector_of({-1, 9})).to_vector() == Floats{1, 4});
}

TEST_CASE("each loss refuses labels outside its own range", "[checks]") {
  const Tensor x = matrix_of({0.5, 0.25}, 2);
  const auto check = [&](loss::Loss&& loss, float bad, const std::string& message) {
    check_refusal(loss, {x, vector_of({1, 1})}, {x, vector_of({1, bad})}, message);
  };
  check(loss::SigmoidBinaryCrossEntropy(), -1, "a label is -1, but must be from 0 to 1");
  check(loss::SigmoidBinaryCrossEntropy(), 255, "a label is 255");
  check(loss::Hinge(), 0, "a label is 0, but must be -1 or 1");
  check(loss::KLDiv(), -0.5, "a label is -0.5, but must be from 0 on");
  check(loss::SoftmaxCrossEntropy({.sparse_label = false}), NAN, "a label is nan");
  loss::CosineEmbedding cosine;
  check_refusal(cosine, {x, x, vector_of({1, -1})}, {x, x, vector_of({1, 0})}, "must be -1 or 1");
}

TEST_CASE("labels must have the predictions' batch", "[checks]") {
  const auto check = [&](loss::Loss&& loss) {
    check_refusal(loss, {ones({2, 3}), ones({2, 3, 1})}, {ones({2, 3}), ones({3, 2})},
                  "the labels have shape (3, 2), but the predictions call for (2, 3)");
  };
  check(loss::L1());
  check(loss::L2());
  check(loss::Huber());
  check(loss::Hinge());
  check(loss::KLDiv());
  check(loss::SigmoidBinaryCrossEntropy());
  loss::SoftmaxCrossEntropy tagging;
  check_refusal(tagging, {ones({2, 3, 5}), ones({2, 3})}, {ones({2, 3, 5}), ones({3, 2})},
                "the labels have shape (3, 2)");
  CHECK_ERROR(loss::L2()(ones({2, 3, 4}), ones({2, 4, 3})), says("call for (2, 3, 4)"));
  CHECK(loss::L2()(ones({2, 3, 4}), ones({2, 12})).to_vector() == Floats{0, 0});
  CHECK_ERROR(metric::MSE().update(ones({3, 2}), ones({2, 3})), says("call for (2, 3)"));
  CHECK_ERROR(metric::Accuracy().update(ones({3, 2}), ones({2, 3, 5})), says("call for (2, 3)"));
}

TEST_CASE("padding has no loss and no gradient, as in PyTorch", "[checks]") {
  TensorMap t;
  for (const auto& [name, value] : load_tensors(fixture("pytorch/training.npz"))) t[name] = value;
  const Tensor labels = cast(t["labels"], GENERATE(DType::float32, DType::int64));
  t["scores"].attach_grad();
  loss::SoftmaxCrossEntropy loss({.ignore_index = -100});
  in_every_mode(loss, [&] {
    const autograd::Record recording;
    const Tensor losses = loss(t["scores"], labels);
    losses.backward();
    check_elements(losses, t["losses"], 1e-6);
    check_elements(t["scores"].grad(), t["score_gradient"], 1e-5);
    CHECK(loss(t["scores"], full({2, 4}, -100)).to_vector() == Floats{0, 0});
    CHECK_ERROR(loss(t["scores"], full({2, 4}, -1)).data(), says("or the ignore_index -100"));
  });
  loss::SigmoidBinaryCrossEntropy binary({.ignore_index = -1});
  CHECK_CLOSE(binary(matrix_of({0, 9}, 1), matrix_of({1, -1}, 1)), full({1}, std::log(2)));
  CHECK_ERROR(loss::SoftmaxCrossEntropy({.sparse_label = false, .ignore_index = 0}),
              says("needs sparse_label"));
}

double measure(metric::Metric&& metric, const Floats& labels, const Tensor& predictions) {
  metric.update(vector_of(labels), predictions);
  return metric.get();
}

TEST_CASE("metrics leave padding out", "[checks]") {
  const Tensor scores = matrix_of({0.75, 0.25, 0.75, 0.25, 0.5, NAN}, 3);
  const Floats labels{0, 1, -1};
  CHECK(measure(metric::Accuracy({.ignore_index = -1}), labels, scores) == 0.5);
  CHECK(measure(metric::TopKAccuracy(2, {.ignore_index = -1}), labels, scores) == 1);
  CHECK(std::abs(measure(metric::CrossEntropy({.ignore_index = -1}), labels, scores) -
                 std::log(16 / 3.0) / 2) < 1e-9);
  CHECK(measure(metric::RMSE({.ignore_index = -1}), labels, vector_of({2, 3, 50})) == 2);
}

TEST_CASE("a prediction with a NaN is never right", "[checks]") {
  const Tensor scores = matrix_of({NAN, NAN, NAN, 1, 2, NAN, 2, 1}, 4);
  CHECK(measure(metric::Accuracy(), {0, 0, 0, 0}, scores) == 0.25);
  CHECK(measure(metric::TopKAccuracy(2), {0, 0, 0, 0}, scores) == 0.25);
  CHECK(measure(metric::Accuracy(), {0, 0}, vector_of({NAN, 0.25})) == 0.5);
  CHECK(measure(metric::Accuracy(), {0, 2}, vector_of({NAN, 2})) == 0.5);
}

TEST_CASE("one score for each sample gives binary accuracy", "[checks]") {
  const Floats labels{1, 0, 1, 0};
  for (const Shape& shape : {Shape{4}, Shape{4, 1}}) {
    const auto scores = [&](const Floats& values) { return Tensor::from(values, shape); };
    CHECK(measure(metric::Accuracy(), labels, scores({0.9F, 0.4F, 0.6F, 0.7F})) == 0.75);
    CHECK(measure(metric::Accuracy(), labels, scores({0.2F, -3, 4, 1})) == 0.75);
    CHECK(measure(metric::Accuracy({.threshold = 0.65}), labels,
                  scores({0.9F, 0.4F, 0.6F, 0.7F})) == 0.5);
    CHECK(measure(metric::Accuracy(), {1, 7, 3, 0}, scores({1, 7, 2, 0})) == 0.75);
    CHECK_ERROR(measure(metric::Accuracy(), {1, 2, 1, 0}, scores({0.5, 1, 1, 1})),
                says("must be 0 or 1"));
  }
}

TEST_CASE("a mask of batch x length hides keys, and holds only 0 and 1", "[checks]") {
  nn::MultiHeadAttention attention(4, 2);  // As many heads as samples.
  attention.initialize(init::Xavier());
  const Tensor x = random::normal({2, 3, 4});
  const Tensor mask = matrix_of({1, 0, 0, 1, 1, 0}, 2);
  const auto with_first_keys = [&](int sample, int keys) {
    const Tensor own = slice_axis(x, 0, sample, sample + 1);
    return attention({own, slice_axis(own, 1, 0, keys)})[0];
  };
  const Tensor expected = concat({with_first_keys(0, 1), with_first_keys(1, 2)}, 0);
  in_every_mode(attention, [&] {
    for (const Tensor& form : {mask, expand_dims(mask, 1), cast(mask, DType::boolean)}) {
      CHECK_CLOSE(attention({x, x, form})[0], expected);
    }
  });
  check_refusal(attention, {x, x, mask}, {x, x, (mask - 1) * 1e4},
                "a value of the mask is -10000, but must be 0 or 1");
  check_refusal(attention, {x, x, mask}, {x, x, ones({3})}, "(3,)");
}

TEST_CASE("a sequence's length must be one that it can have", "[checks]") {
  const Tensor x = ones({3, 2, 4});
  const Tensor bad = vector_of({3, GENERATE(4.0F, -1.0F, 1.5F)});
  nn::GRU layer(2, {.use_sequence_length = true});
  layer.initialize();
  check_refusal(layer, {x, vector_of({3, 0})}, {x, bad}, "must be a whole number from 0 to 3");
  nn::GRUCell cell(2);
  cell.initialize();
  CHECK_ERROR(cell.unroll(3, x, {{}, "TNC", bad}), says("a length is"));
}

TEST_CASE("a file that matches no parameter is an error under any options", "[checks]") {
  const TempFolder folder;
  save_tensors(folder / "other.params", {{"model.weight", ones({2, 2})}});
  nn::Dense dense(2);
  CHECK_ERROR(
      dense.load_parameters(folder / "other.params", {.allow_missing = true, .ignore_extra = true}),
      says("it has 'model.weight', and the block has 'weight'"));
}

}  // namespace
}  // namespace parton::test
