// tests/oracle/test_zoo.py compares the image models with Gluon, and tests/pretrained with PyTorch.
#include "support/support.h"

namespace parton::test {
namespace {

zoo::Bert small_bert() {
  zoo::Bert bert(
      {.vocabulary = 20, .units = 8, .hidden_units = 16, .layers = 2, .heads = 2, .max_length = 6});
  bert.initialize(init::Xavier());
  return bert;
}

TEST_CASE("the zoo's models have their published sizes", "[zoo]") {
  zoo::ImageClassifier net = zoo::get_model("squeezenet1.1");
  net.initialize(init::Zero());
  CHECK(net(zeros({1, 3, 224, 224})).shape() == Shape{1, 1000});
  std::int64_t weights = 0;
  for (const auto& [path, parameter] : net.collect_params()) {
    weights += parameter->shape().num_elements();
  }
  CHECK(weights == 1'235'496);

  zoo::ImageClassifier thumbnail = zoo::resnet(18, {.classes = 3, .thumbnail = true, .width = 2});
  thumbnail.initialize();
  CHECK(thumbnail.collect_params().contains("features.1.0.body.0.weight"));
  CHECK(thumbnail.features()(ones({2, 3, 8, 8})).shape() == Shape{2, 16, 1, 1});
}

TEST_CASE("the zoo refuses models that it does not have", "[zoo]") {
  CHECK_ERROR(zoo::get_model("resnet18"), says("no model 'resnet18'") && says("resnet18_v1"));
  CHECK_ERROR(zoo::resnet(20), says("depth is 20, but must be one of 18, 34"));
  CHECK_ERROR(zoo::resnet(18, {.version = 3}), says("version is 3"));
  CHECK_ERROR(zoo::mobilenet(0), says("multiplier"));
  CHECK_ERROR(zoo::squeezenet("2"), says("1.0 or 1.1"));
  CHECK_ERROR(zoo::Bert({.layers = 0}), says("layers is 0"));
}

TEST_CASE("BERT ignores padding, and one trace serves every length", "[zoo]") {
  zoo::Bert bert = small_bert();
  const Tensor ids = Tensor::from(Floats{7, 4, 19}, {1, 3});
  const Tensors expected = bert(Tensors{ids});
  CHECK_CLOSE(bert({ids, ones({1, 3}), zeros({1, 3})})[0], expected[0]);
  CHECK(relative_error(bert({ids, ones({1, 3}), ones({1, 3})})[0], expected[0]) > 0.01);

  bert.hybridize();
  for (const int padding : {1, 3}) {
    const Tensor padded = concat({ids, zeros({1, padding})});
    const Tensors outputs = bert({cast(padded, DType::int32), cast(padded > 0, DType::int32)});
    CHECK_CLOSE(slice_axis(outputs[0], 1, 0, 3), expected[0]);
    CHECK_CLOSE(outputs[1], expected[1]);
  }
  CHECK(bert.plan().cached_traces == 1);
  CHECK_ERROR(bert(Tensors{ones({1, 7})}), says("max_length is 6"));
}

TEST_CASE("BERT's weights go to Transformers' names and back", "[zoo]") {
  const TempFolder folder;
  const Tensors ids{Tensor::from(Floats{7, 4, 19}, {1, 3})};
  zoo::Bert saved = small_bert();
  const Tensors expected = saved(ids);
  saved.save_parameters(folder / "bert.safetensors", zoo::transformers_bert_names());
  std::set<std::string> names;
  for (const NamedTensor& array : load_tensors(folder / "bert.safetensors")) {
    names.insert(array.name);
  }
  for (const char* name : {"encoder.layer.1.attention.self.key.bias", "embeddings.LayerNorm.weight",
                           "encoder.layer.0.attention.output.dense.weight"}) {
    CHECK(names.contains(name));
  }
  zoo::Bert loaded = small_bert();
  loaded.load_parameters(folder / "bert.safetensors", {.names = zoo::transformers_bert_names()});
  CHECK_SAME(loaded(ids)[1], expected[1]);
}

}  // namespace
}  // namespace parton::test
