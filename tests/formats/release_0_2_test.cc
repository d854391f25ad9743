// What version 0.2 stored must open in every later version, with the same results. The hidden test
// case at the end is how the files were made; a new release gets a folder of its own.
#include "gluon/tiny_decoder.h"
#include "support/support.h"

namespace parton::test {
namespace {

std::filesystem::path stored_by_0_2(const std::string& name) { return fixture("v0.2/" + name); }

SymbolBlock export_of_0_2(const std::string& name, const Strings& inputs = {"data"}) {
  return SymbolBlock::imports(stored_by_0_2(name + "-symbol.json"), inputs,
                              stored_by_0_2(name + "-0000.params"));
}

// The input of fixture_net(), and MXNet's output for it.
NamedTensors mxnet_net_results() { return load_tensors(fixture("mxnet/net-results.params")); }

Tensor wide_input() { return reshape(sin(arange(0, 128)), {2, 64}); }

// Its checkpoint has float32 copies of 16-bit weights, Adam's states and a loader's place.
struct HalfRun {
  HalfRun() {
    net.initialize();
    net.cast(DType::float16);
    net(cast(ones({1, 2}), DType::float16));
  }

  void step(const Tensors& batch) {
    {
      const autograd::Record recording;
      loss::L2()(net(batch[0]), batch[1]).backward();
    }
    trainer.step(batch[0].shape()[0]);
  }

  Tensor weight_after_the_epoch() {
    for (const Tensors& batch : loader) step(batch);
    return net.collect_params().at("weight").data();
  }

  Tensor samples = cast(reshape(sin(arange(0, 16)), {8, 2}), DType::float16);
  data::DataLoader loader{data::ArrayDataset({samples, -samples}), 2, {.shuffle = true}};
  nn::Dense net{2};
  Trainer trainer{net.collect_params(), "adam", {{"learning_rate", 0.1}}};
};

TEST_CASE("the exports of version 0.2 open", "[releases]") {
  const Warnings if_hpu_is_not_built;
  const NamedTensors results = mxnet_net_results();
  SymbolBlock guarded = export_of_0_2("net");
  CHECK(std::ranges::count(ops_of(guarded.symbol()), "_CachedOp") == 1);
  CHECK_CLOSE(guarded(results[0].value), results[1].value);
  CHECK_CLOSE(SymbolBlock::from_onnx(stored_by_0_2("net.onnx"))(results[0].value),
              results[1].value);

  const TinyDecoder tiny("gpt2");
  SymbolBlock decoder = export_of_0_2("decoder", {"data", "cache", "cache_length"});
  KVCache cache;
  CHECK_CLOSE(decoder(tiny.ids(0, 5), cache), tiny.logits(4));
  CHECK_CLOSE(decoder(tiny.ids(5, 6), cache), tiny.logits(5));
}

TEST_CASE("the quantized exports of version 0.2 give the results that they gave", "[releases]") {
  const Warnings if_hpu_is_not_built;
  const TensorMap answers = [] {
    TensorMap by_name;
    for (const auto& [name, value] : load_tensors(stored_by_0_2("answers.safetensors"))) {
      by_name[name] = value;
    }
    return by_name;
  }();
  CHECK_CLOSE(export_of_0_2("int8")(mxnet_net_results()[0].value), answers.at("int8"));
  for (const std::string mode : {"dynamic", "w8", "w4"}) {
    CAPTURE(mode);
    CHECK_CLOSE(export_of_0_2(mode)(wide_input()), answers.at(mode));
  }
}

TEST_CASE("the parameter files of version 0.2 open", "[releases]") {
  const NamedTensors results = mxnet_net_results();
  nn::HybridSequential net = fixture_net();
  net.initialize(init::Zero(), true);
  net.load_parameters(stored_by_0_2(GENERATE("net.params", "net.npz", "net.safetensors")));
  CHECK_CLOSE(net(results[0].value), results[1].value);
}

TEST_CASE("a checkpoint of version 0.2 resumes", "[releases]") {
  HalfRun run;
  run.trainer.load_checkpoint(stored_by_0_2("run.checkpoint"), run.loader);
  CHECK(run.trainer.num_updates() == 2);
  const Tensor expected = load_tensors(stored_by_0_2("resumed_weight.npy"))[0].value;
  check_elements(run.weight_after_the_epoch(), expected, 2e-3);  // Two steps of float16.
  CHECK(run.trainer.num_updates() == 4);
}

TEST_CASE("write this version's fixtures into the working directory", "[.release_fixtures]") {
  const Tensor x = mxnet_net_results()[0].value;
  nn::HybridSequential net = fixture_net();
  for (const char* file : {"net.params", "net.npz", "net.safetensors"}) net.save_parameters(file);
  net.optimize_for(x, {.backend = "hpu"}, {{"exclude", "Convolution"}});
  net.export_model("net");
  net.export_onnx("net.onnx");

  NamedTensors answers;
  const auto write_quantized = [&](HybridBlock& block, const Tensor& sample,
                                   const Options& options) {
    const std::string mode = options.get<std::string>("mode");
    block.optimize_for(sample, {.backend = "quantize", .clear = true}, options);
    answers.push_back({mode, block(sample)});
    block.optimize_for(sample, {.backend = "hpu"});
    block.export_model(mode);
  };
  const Calibration samples(data::DataLoader(data::ArrayDataset({x}), x.shape()[0]));
  write_quantized(net, x, {{"mode", "int8"}, {"calibration", samples}});
  nn::Dense dense(4);
  dense.initialize();
  for (const char* mode : {"dynamic", "w8", "w4"}) {
    write_quantized(dense, wide_input(), {{"mode", mode}});
  }
  save_tensors("answers.safetensors", answers);

  TinyDecoder tiny("gpt2");
  KVCache cache;
  for (const int token : {0, 1}) tiny.net(tiny.ids(token, token + 1), cache);
  tiny.net.export_model("decoder");

  HalfRun run;
  for (const Tensors& batch : run.loader) {
    run.step(batch);
    if (run.trainer.num_updates() == 2) run.trainer.save_checkpoint("run.checkpoint", run.loader);
  }
  save_tensors("resumed_weight.npy", {{"", run.net.collect_params().at("weight").data()}});
  CHECK(run.trainer.num_updates() == 4);
}

}  // namespace
}  // namespace parton::test
