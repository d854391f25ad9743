// From pretrained weights to tuned ones. tests/pretrained/fine_tuning_fixtures.py has PyTorch's
// part.
#include "backends/on_hpu.h"

namespace parton::test {
namespace {

TensorMap fixture_arrays(const std::string& name) {
  TensorMap arrays;
  for (const auto& [key, value] : load_tensors(fixture(name))) arrays[key] = value;
  return arrays;
}

zoo::ImageClassifier tiny_vit(std::int64_t classes = 5) {
  return zoo::vit({.classes = classes,
                   .image_size = 12,
                   .patch_size = 4,
                   .units = 8,
                   .hidden_units = 12,
                   .layers = 2,
                   .heads = 2,
                   .epsilon = 0.01});
}

zoo::ImageClassifier pretrained_vit() {
  zoo::ImageClassifier net = tiny_vit();
  net.load_parameters(fixture("vit/model.safetensors"), {.names = zoo::transformers_vit_names()});
  return net;
}

TEST_CASE("label smoothing gives PyTorch's losses and gradients", "[fine-tuning]") {
  TensorMap t = fixture_arrays("pytorch/label_smoothing.npz");
  const std::string kind = GENERATE("sparse", "dense");
  const int axis = GENERATE(1, -1);
  CAPTURE(kind, axis);
  const auto arranged = [&](const Tensor& x) {
    return axis == 1 || x.shape().rank() < 3 ? x : swapaxes(x, 1, 2);
  };
  loss::SoftmaxOptions options{
      .axis = axis, .sparse_label = kind == "sparse", .label_smoothing = 0.2};
  if (options.sparse_label) options.ignore_index = -100;
  loss::SoftmaxCrossEntropy cross_entropy(options);
  in_every_mode(cross_entropy, [&] {
    Tensor scores = arranged(t["scores"]);
    scores.attach_grad();
    Tensor losses;
    {
      const autograd::Record recording;
      losses = cross_entropy(scores, arranged(t[kind]));
    }
    losses.backward();
    CHECK_CLOSE(losses, t[kind + "_losses"]);
    CHECK_CLOSE(scores.grad(), arranged(t[kind + "_gradient"]));
  });
  if (has_backend("hpu")) run_on_hpu(cross_entropy, {arranged(t["scores"]), arranged(t[kind])});
  CHECK_ERROR(loss::SoftmaxCrossEntropy({.label_smoothing = 1.5}), says("from 0 to 1"));
}

TEST_CASE("the vision transformer gives the logits of Transformers", "[fine-tuning]") {
  TensorMap t = fixture_arrays("vit/answers.npz");
  zoo::ImageClassifier net = pretrained_vit();
  in_every_mode(net, [&] { CHECK_CLOSE(net(t["images"]), t["logits"]); });
  CHECK_CLOSE(TempFolder().round_trip(net)(t["images"]), t["logits"]);
  if (has_backend("hpu")) run_on_hpu(net, {t["images"]});
  CHECK_ERROR(net(ones({1, 3, 4, 36})), says("must be (batch, channels=3, height=12, width=12)"));
  CHECK_ERROR(zoo::vit({.image_size = 100}), says("does not divide into patches of 16"));
}

TEST_CASE("freezing, smoothing and clipping together follow PyTorch", "[fine-tuning]") {
  const std::string backend = GENERATE("", "hpu");
  if (!backend.empty()) NEEDS_BACKEND(backend);
  TensorMap t = fixture_arrays("vit/answers.npz");
  zoo::ImageClassifier net = pretrained_vit();
  if (!backend.empty()) net.hybridize({.backend = backend}, {{"strict", true}});
  net.freeze("features.0");
  Trainer trainer(net.collect_params(), "sgd",
                  {{"learning_rate", 0.125}, {"momentum", 0.9}, {"clip_global_norm", 0.25}});
  loss::SoftmaxCrossEntropy cross_entropy({.label_smoothing = 0.1});
  const Metrics before = metrics();
  for (const Tensor& norm : split(t["norms"], 3, 0)) {
    {
      const autograd::Record recording;
      cross_entropy(net(t["images"]), t["labels"]).backward();
    }
    trainer.step(3);
    CHECK_CLOSE(trainer.gradient_norm(), norm);
  }
  CHECK((metrics().recipes_compiled > before.recipes_compiled) == !backend.empty());
  CHECK(metrics().cpu_fallbacks == before.cpu_fallbacks);

  const TempFolder folder;
  net.save_parameters(folder / "tuned.safetensors", zoo::transformers_vit_names());
  const NamedTensors ours = load_tensors(folder / "tuned.safetensors");
  const TensorMap theirs = fixture_arrays("vit/tuned.safetensors");
  REQUIRE(ours.size() == theirs.size());
  for (const auto& [name, value] : ours) {
    CAPTURE(name);
    CHECK_CLOSE(value, theirs.at(name));
  }
}

TEST_CASE("a load can skip a head, and says what it did", "[fine-tuning]") {
  const std::filesystem::path file = fixture("vit/model.safetensors");
  const NameMap names = zoo::transformers_vit_names();
  zoo::ImageClassifier net = tiny_vit(2);
  CHECK_ERROR(net.load_parameters(file, {.names = names}), says("'output.weight' is"));
  CHECK_ERROR(net.load_parameters(file, {.names = names, .skip = {"out"}}),
              says("skip: the block has no parameter at 'out'"));

  LoadReport report = net.load_parameters(file, {.names = names, .skip = {"output"}});
  CHECK(report.loaded == net.collect_params().under("features").paths());
  CHECK(report.unchanged == Strings{"output.weight", "output.bias"});
  std::ranges::sort(report.unused);
  CHECK(report.unused == Strings{"output.bias", "output.weight"});
  net.initialize(init::Zero());
  const Tensor images = fixture_arrays("vit/answers.npz")["images"];
  CHECK_SAME(net.features()(images), pretrained_vit().features()(images));
  CHECK_SAME(net(images), zeros({3, 2}));
}

TEST_CASE("a load reports missing and extra arrays, and skips no half of a tie", "[fine-tuning]") {
  const TempFolder folder;
  save_tensors(folder / "file.npz", {{"a", ones({1})}, {"other", ones({1})}});
  Fn net;
  Parameter& a = net.param("a", {1});
  net.param("b", {1});
  net.param("tied", {1}).tie_to(a);
  const LoadReport report =
      net.load_parameters(folder / "file.npz", {.allow_missing = true, .ignore_extra = true});
  CHECK(report.loaded == Strings{"a", "tied"});
  CHECK(report.unchanged == Strings{"b"});
  CHECK(report.unused == Strings{"other"});
  CHECK_ERROR(net.load_parameters(folder / "file.npz", {.skip = {"tied"}}),
              says("'tied' is tied to 'a', which is not skipped"));
}

TEST_CASE("a decoder with mapped 16-bit weights trains, and its file stays", "[fine-tuning]") {
  const std::string backend = GENERATE("", "hpu");
  if (!backend.empty()) NEEDS_BACKEND(backend);
  const std::string file = read_file(fixture("transformers/llama/model.safetensors"));
  const Tensor ids = fixture_arrays("transformers/llama/answers.npz")["ids"];
  const auto losses_of = [&](zoo::Decoder& net) {
    if (!backend.empty()) net.hybridize({.backend = backend}, {{"strict", true}});
    net.freeze("layers.0");
    Trainer trainer(net.collect_params(), "adamw",
                    {{"learning_rate", 0.01}, {"clip_global_norm", 1}});
    Tensors history;
    for (int step = 0; step < 20; ++step) {
      Tensor losses;
      {
        const autograd::Record recording;
        losses = loss::SoftmaxCrossEntropy()(net(slice_axis(ids, 1, 0, -1)), slice_axis(ids, 1, 1));
      }
      losses.backward();
      trainer.step(2);
      history.push_back(mean(losses.detach()));
    }
    return concat(history, 0);
  };
  zoo::Decoder narrow = zoo::Decoder::from_folder(fixture("transformers/llama"));
  zoo::Decoder wide = zoo::Decoder::from_folder(fixture("transformers/llama"));
  wide.cast(DType::float32);
  const Tensor history = losses_of(narrow);
  CHECK(history.to_vector().back() < history.to_vector().front() / 2);
  CHECK(relative_error(history, losses_of(wide)) <= 0x1p-8);  // A rounding of bfloat16.
  CHECK(narrow.collect_params().at("words.weight").dtype() == DType::bfloat16);
  CHECK(read_file(fixture("transformers/llama/model.safetensors")) == file);
}

TEST_CASE("** stands for several parts of a name, in both directions", "[fine-tuning]") {
  const NameMap names{
      {"cls.**", ""}, {"model.*.**.LayerNorm.*", "*.inner.**.norm.*"}, {"model.**", "body.**"}};
  for (const NameMap::Rule& pair : {NameMap::Rule{"model.a.b.c.LayerNorm.w", "a.inner.b.c.norm.w"},
                                    {"model.a.b.LayerNorm.w", "a.inner.b.norm.w"},
                                    {"model.a.LayerNorm.w", "body.a.LayerNorm.w"},
                                    {"model", "model"}}) {
    CHECK(names.to_block(pair.in_file) == pair.in_block);
    CHECK(names.to_file(pair.in_block) == pair.in_file);
  }
  CHECK(names.to_block("cls.seq.bias").empty());
  CHECK(NameMap{{"**", "body.**"}}.to_file("body.0.weight") == "0.weight");
  CHECK_ERROR(NameMap().add("a.**", "b.*"), says("same number of stars"));
  CHECK_ERROR(NameMap().add("*.**", "**.*"), says("same place"));
  CHECK_ERROR(NameMap().add("**.a.**", "**.**"), says("more than one **"));
  CHECK_ERROR(NameMap().add("a.***", ""), says("whole part"));
}

TEST_CASE("a forward can cast, and a braced input gives all outputs", "[fine-tuning]") {
  struct Truncating : HybridBlock {
    Tensor forward(const Tensor& x) override { return cast(x, DType::int32); }
  } truncating;
  truncating.hybridize({.active = GENERATE(false, true)});
  CHECK(truncating(vector_of({2.5})).dtype() == DType::int32);

  zoo::Bert bert({.vocabulary = 8, .units = 4, .hidden_units = 4, .layers = 1, .heads = 1});
  bert.initialize();
  const Tensor ids = zeros({2, 3}, DType::int64);
  CHECK(bert({ids})[0].shape() == Shape{2, 3, 4});
}

}  // namespace
}  // namespace parton::test
