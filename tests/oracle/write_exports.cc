// Writes exports for test_stock_mxnet.py, each with its inputs and outputs: write_exports FOLDER
#include <iostream>

#include <parton/parton.h>

#include "support/mxnet_answers.h"

namespace {

using namespace parton;
using Names = std::vector<std::string>;

// Takes two of every three nodes, earlier subgraphs among them.
struct Patchy : Partitioner {
  Verdict supports(const Node& node) override { return node.index() % 3 != 0; }
  Verdict review(const Symbol& /*subgraph*/, Options& attrs) override {
    attrs.set("note", "größe \"1\"\n");
    return true;
  }
};

void write(const std::filesystem::path& prefix, HybridBlock& net, const Names& names,
           const Tensors& inputs) {
  NamedTensors arrays;
  for (std::size_t i = 0; i < inputs.size(); ++i) arrays.push_back({names[i], inputs[i]});
  save_tensors(prefix.string() + "-inputs.npz", arrays);
  arrays.clear();
  for (const Tensor& output : net(inputs)) arrays.push_back({"", output});
  save_tensors(prefix.string() + "-outputs.npz", arrays);
  net.export_model(prefix);
}

void write_each_kind(const std::string& prefix, HybridBlock& net, const Names& names,
                     const Tensors& inputs) {
  net.hybridize();
  write(prefix + ".plain", net, names, inputs);
  net.optimize_for(inputs, {.backend = "hpu"});
  write(prefix + ".partitioned", net, names, inputs);
  net.optimize_for(inputs, {.backend = "patchy", .clear = true}, {{"dedup_subgraph", true}});
  write(prefix + ".deduplicated", net, names, inputs);
  net.optimize_for(inputs, {.backend = "hpu"});
  net.optimize_for(inputs, {.backend = "patchy"});
  write(prefix + ".chained", net, names, inputs);
}

void write_all(const std::string& folder) {
  register_backend("patchy").add_partitioner<Patchy>();
  zoo::ImageClassifier resnet = zoo::resnet(18, {.classes = 10, .width = 4});
  resnet.initialize(init::Xavier());
  write_each_kind(folder + "/resnet", resnet, {"data"}, {random::normal({2, 3, 32, 32})});

  nn::MultiHeadAttention attention(8, 2, {.dropout = 0.1});
  attention.initialize(init::Xavier());
  const Tensors inputs{random::normal({2, 3, 8}), random::normal({2, 5, 8}),
                       random::uniform({2, 1, 5}) > 0.2};
  write_each_kind(folder + "/attention", attention, {"data0", "data1", "data2"}, inputs);

  for (std::uint64_t seed = 0; seed < 25; ++seed) {
    const testing::Case test = testing::random_graph(seed, 20);
    SymbolBlock net(test.graph, test.input_names, test.weights);
    write_each_kind(folder + "/" + test.name, net, test.input_names, test.inputs);
  }
  int count = 0;
  for (const test::MxnetAnswer& answer : test::mxnet_answers()) {
    if (answer.inputs.empty()) continue;
    SymbolBlock net = answer.as_block();
    write(folder + "/" + answer.op + "-" + std::to_string(count++) + ".operator", net, {"data"},
          answer.block_inputs());
  }
}

// The export of a call with a cache takes that as arrays, here with 5 of its 8 places in use.
void write_decoders(const std::string& folder) {
  const Tensor ids = cast(floor(random::uniform({2, 3}) * 16), DType::int64);
  const Tensor mask = Tensor::from(
      std::vector<float>{0, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 1, 1, 1, 1, 1, 1}, {2, 9});
  for (const std::string name : {"llama", "llama3", "qwen2", "gpt2"}) {
    zoo::Decoder net = zoo::Decoder::from_folder(PARTON_FIXTURES "/transformers/" + name);
    const std::string prefix = (std::filesystem::path(folder) / name).string();
    write_each_kind(prefix, net, {"data"}, {ids});

    net.hybridize();
    KVCache cache(8);
    for (int call = 0; call < 2; ++call) net({ids, mask}, cache);
    net.export_model(prefix);
    const Names names{"data0", "data1", "cache", "cache_length"};
    SymbolBlock step =
        SymbolBlock::imports(prefix + "-symbol.json", names, prefix + "-0000.params");
    const zoo::DecoderOptions& sizes = net.options();
    const Shape layout{2 * std::int64_t{sizes.layers}, 2, sizes.kv_heads.value_or(sizes.heads), 8,
                       sizes.head_units.value_or(sizes.units / sizes.heads)};
    write_each_kind(prefix + "_step", step, names,
                    {ids, mask, random::normal(layout), full({1}, 5, DType::int64)});
  }
}

// Its graph has every kind of check, and a SyncBatchNorm.
class Tagger : public HybridBlock {
  Tensors forward_many(const Tensors& in) override {
    const Tensor words = norm_(embedding_(in[0]));
    const Tensor scores = attention_({words, words, in[1]})[0];
    return {tagging_(scores, in[2]), distance_(scores, words)};
  }

  nn::Embedding& embedding_ = add("embedding", nn::Embedding(9, 4));
  nn::SyncBatchNorm& norm_ = add("norm", nn::SyncBatchNorm({.axis = 2}));
  nn::MultiHeadAttention& attention_ = add("attention", nn::MultiHeadAttention(4, 2));
  loss::Loss& tagging_ = add("tagging", loss::SoftmaxCrossEntropy({.ignore_index = -100}));
  loss::Loss& distance_ = add("distance", loss::L2());
};

void write_checked_and_narrow(const std::string& folder) {
  const auto table = [](const std::vector<float>& values) { return Tensor::from(values, {2, 3}); };
  Tagger tagger;
  tagger.initialize(init::Xavier());
  write_each_kind(
      folder + "/tagger", tagger, {"data0", "data1", "data2"},
      {table({8, 0, 3, 5, 1, 1}), table({1, 1, 0, 1, 0, 0}), table({3, 0, -100, 2, -100, -100})});

  nn::BatchNorm norm({.epsilon = 3});  // It halves, which float16 does exactly.
  norm.initialize();
  norm.cast(DType::float16);
  norm.hybridize();
  write(folder + "/float16.plain", norm, {"data"},
        {cast(random::normal({2, 3, 4, 4}), DType::float16)});
}

// A scan that ignores one of its states, a branch inside a loop, and a mask.
class Looping : public HybridBlock {
  Tensors forward_many(const Tensors& in) override {
    const auto scan_step = [&](const Tensors& items, const Tensors& states) {
      const Tensor next = cell_(items[0]) + states[0] * in[1];
      return LoopResult{{next}, {next, in[1]}};
    };
    const auto grow = [&](const Tensors& states) {
      const Tensor& x = states[0];
      return LoopResult{{},
                        cond(
                            sum(abs(x)) > 40, [&] { return Tensors{x * 2}; },
                            [&] { return Tensors{x * 3 + in[1]}; })};
    };
    const LoopResult scan = foreach (scan_step, {in[0]}, {in[1], in[1]});
    const LoopResult grown =
        while_loop([](const Tensors& states) { return sum(abs(states[0])) < 500; }, grow,
                   {scan.states[0]}, 20);
    return {grown.states[0], boolean_mask(scan.outputs[0], sum(in[0], {1, 2}) > 0)};
  }

  nn::Dense& cell_ = add("cell", nn::Dense(4, {.activation = "tanh"}));
};

void write_control_flow(const std::string& folder) {
  Looping net;
  net.initialize(init::Xavier());
  net.hybridize({.backend = "hpu"});
  write(folder + "/control_flow", net, {"data0", "data1"},
        {random::normal({6, 2, 3}), random::normal({2, 4})});
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 2 && argc != 3) throw Error("usage: write_exports FOLDER [control_flow]");
    argc == 2 ? write_all(argv[1]) : write_control_flow(argv[1]);
    if (argc == 2) write_checked_and_narrow(argv[1]);
    if (argc == 2) write_decoders(argv[1]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
