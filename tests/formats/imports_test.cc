// Models whose files are unusual, or wrong.
#include <cmath>

#include "support/support.h"

namespace parton::test {
namespace {

TensorMap arrays_in(const std::filesystem::path& file) {
  TensorMap arrays;
  for (const auto& [name, value] : load_parameter_file(file)) arrays[name] = value;
  return arrays;
}

// MXNet's CNN, to be changed and imported again.
struct Model {
  void replace(const std::string& from, const std::string& to) {
    REQUIRE(json.find(from) != std::string::npos);
    for (auto at = json.find(from); at != std::string::npos; at = json.find(from, at + to.size())) {
      json.replace(at, from.size(), to);
    }
  }

  SymbolBlock import(const std::string& params = "net.params") const {
    NamedTensors list;
    for (const auto& [name, value] : arrays) list.push_back({"arg:" + name, value});
    save_tensors(folder / params, list);
    write_file(folder / "net.json", json);
    return SymbolBlock::imports(folder / "net.json", {"data"}, folder / params);
  }

  TempFolder folder;
  std::string json = read_file(fixture("mxnet/net-symbol.json"));
  TensorMap arrays = arrays_in(fixture("mxnet/net-0000.params"));
  TensorMap results = arrays_in(fixture("mxnet/net-results.params"));
  Tensor x = results["data"];
  Tensor expected = results["inference"];
};

TEST_CASE("a stale input shape and unused arrays do not stop a run", "[formats]") {
  Model model;
  model.replace(R"("name": "data",)",
                R"json("name": "data", "attrs": {"__shape__": "(64, 9)"},)json");
  model.arrays["fc_old_weight"] = ones({2});
  model.arrays["data"] = ones({5});
  const std::string container = GENERATE("net.params", "net.npz", "net.safetensors");
  CHECK_CLOSE(model.import(container)(model.x), model.expected);
}

TEST_CASE("weights stored in another precision follow a float32 input", "[formats]") {
  const DType stored = GENERATE(DType::float16, DType::bfloat16, DType::float64);
  Model rounded;
  Model model;
  for (auto& [name, value] : model.arrays) {
    if (!name.starts_with("batchnorm")) value = cast(value, stored);  // As Gluon's cast() does.
    rounded.arrays[name] = cast(value, DType::float32);
  }
  const Tensor expected = rounded.import()(model.x);
  SymbolBlock net = model.import();
  CHECK_SAME(net(model.x), expected);
  CHECK(net.collect_params().at("dense0_weight").dtype() == stored);
  CHECK_SAME(TempFolder().round_trip(net)(model.x), expected);
  NEEDS_BACKEND("hpu");
  CHECK(net.optimize_for(model.x, {.backend = "hpu"}).claimed_nodes() >= 6);
  CHECK_CLOSE(net(model.x), expected);
}

TEST_CASE("a float64 model computes in float64", "[formats]") {
  Model model;
  for (auto& [name, value] : model.arrays) value = cast(value, DType::float64);
  CHECK_CLOSE(model.import()(cast(model.x, DType::float64)), cast(model.expected, DType::float64));
}

TEST_CASE("load_parameters widens floats, and narrows them only on request", "[formats]") {
  const TempFolder folder;
  nn::Dense dense(1, {.use_bias = false});
  save_tensors(folder / "half", {{"weight", full({1, 1}, 1.5, DType::float16)}});
  save_tensors(folder / "double", {{"weight", full({1, 1}, 2.5, DType::float64)}});
  dense.load_parameters(folder / "half");
  CHECK_ERROR(dense.load_parameters(folder / "double"), says("cast_dtype converts it"));
  CHECK_SAME(dense.weight().data(), full({1, 1}, 1.5));
}

TEST_CASE("a weight of the wrong shape is named, with its file", "[formats]") {
  Model model;
  model.arrays["dense0_bias"] = ones({1});
  CHECK_ERROR(model.import(),
              says("net.params: 'dense0_bias' has shape (1,), but the graph declares (3,)"));
  model.replace("__shape__", "__nothing__");
  SymbolBlock net = model.import();
  CHECK_ERROR(net(model.x), says("dense0_fwd: FullyConnected") && says("dense0_bias came from") &&
                                says("net.params"));
}

TEST_CASE("missing parameters are all listed", "[formats]") {
  Model model;
  model.arrays.erase("conv0_weight");
  model.arrays.erase("dense0_bias");
  CHECK_ERROR(model.import(), says("net.params: ") && says("conv0_weight, dense0_bias"));
  model.replace("conv0_bias", R"(conv0\nbias)");
  CHECK_ERROR(model.import(), says("conv0_weight, conv0?bias, dense0_bias"));
  model.arrays = arrays_in(fixture("mxnet/net.params"));
  CHECK_ERROR(model.import(), says("as save_parameters does"));
}

TEST_CASE("a failed load leaves every parameter as it was", "[formats]") {
  Model model;
  SymbolBlock net = model.import();
  for (auto& [name, value] : model.arrays) value = value + 1;
  model.import("other.params");
  const std::string whole = read_file(model.folder / "other.params");
  write_file(model.folder / "short.params", whole.substr(0, whole.size() - 1));
  CHECK_ERROR(net.load_parameters(model.folder / "short.params"), says("cut short"));
  model.replace("__shape__", "__nothing__");
  model.arrays["dense0_weight"] = ones({3, 1});
  model.import("other.params");
  CHECK_ERROR(net.load_parameters(model.folder / "other.params"), says("'dense0_weight' is"));
  CHECK_CLOSE(net(model.x), model.expected);
}

TEST_CASE("the batch extent of a first state is inferred for each input", "[formats]") {
  const auto params = fixture("mxnet/files/cells-0000.params");
  const TensorMap arrays = arrays_in(params);
  SymbolBlock net =
      SymbolBlock::imports(fixture("mxnet/files/cells-symbol.json"), {"data"}, params);
  const auto first = [](const Tensor& batch) { return slice_axis(batch, 0, 0, 1); };
  for (const HybridizeFlags& flags : every_way()) {
    net.hybridize(flags);
    CHECK_CLOSE(net(first(arrays.at("data"))), first(arrays.at("expected")));
    CHECK_CLOSE(net(arrays.at("data")), arrays.at("expected"));
  }
  CHECK_CLOSE(TempFolder().round_trip(net)(arrays.at("data")), arrays.at("expected"));

  const Symbol lonely = Symbol::from_json(R"json({"heads": [[0, 0]], "nodes": [
      {"op": "_zeros", "name": "state", "attr": {"shape": "(0, 2)"}, "inputs": []}]})json");
  CHECK_ERROR(SymbolBlock(lonely, {})(Tensors()), says("state: _zeros: its shape (-1, 2) is"));
}

TEST_CASE("indices that are out of range never read outside a tensor", "[formats]") {
  struct Use {
    std::string op;
    Shape indices;
    Options attrs{};
    Shape table{3, 3};
  };
  const Options by_length{{"use_sequence_length", true}};
  const Options regions{{"pooled_size", Shape{2, 2}}, {"spatial_scale", 1}};
  const std::vector<Use> uses{
      {"Embedding", {3}, {{"input_dim", 3}, {"output_dim", 3}}},
      {"take", {3}},
      {"take", {3}, {{"mode", "wrap"}, {"axis", 1}}},
      {"take", {3}, {{"mode", "raise"}}},
      {"pick", {3}},
      {"pick", {3}, {{"mode", "wrap"}}},
      {"batch_take", {3}},
      {"gather_nd", {2, 3}},
      {"scatter_nd", {1, 3}, {{"shape", Shape{3, 3}}}},
      {"SequenceLast", {3}, by_length},
      {"SequenceMask", {3}, by_length},
      {"SequenceReverse", {3}, by_length},
      {"ROIPooling", {1, 5}, regions, {2, 1, 3, 3}},
      {"_contrib_ROIAlign", {1, 5}, regions, {2, 1, 3, 3}},
      {"BilinearSampler", {2, 2, 1, 1}, {}, {2, 1, 3, 3}},
  };
  for (const Use& use : uses) {
    Tensor table = full(use.table, 7);
    table.attach_grad();
    Fn net([&](const Tensors& inputs) {
      return invoke(use.op, use.op == "Embedding" ? Tensors{inputs[1], inputs[0]} : inputs,
                    use.attrs);
    });
    for (const HybridizeFlags& flags : {HybridizeFlags{.active = false}, every_way().back()}) {
      CAPTURE(use.op, use.attrs, flags.backend);
      net.hybridize(flags);
      REQUIRE(max(net({table, ones(use.indices)})[0]).item() >= 7);
      for (const double index : {-4.0, 4.0, 1e9, -1e9, 3e9, 1e19, -1e19, HUGE_VAL, double{NAN}}) {
        CAPTURE(index);
        Floats values;  // Either the operator refuses, or it gives the table's elements or zeros.
        error_of([&] {
          const autograd::Record recording;
          const Tensor result = net({table, full(use.indices, index)})[0];
          values = result.to_vector();
          result.backward();
        });
        CHECK(std::ranges::all_of(values, [&](float value) {
          return value == 7 || value == 0 || (std::isnan(value) && !std::isfinite(index));
        }));
      }
    }
  }
}

}  // namespace
}  // namespace parton::test
