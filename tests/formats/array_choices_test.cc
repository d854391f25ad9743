// Which format a file of arrays has, and which of its arrays are read.
#include "support/support.h"

namespace parton::test {
namespace {

using namespace std::string_literals;

TEST_CASE("an extension means its format in any letter case, or is refused", "[formats]") {
  const TempFolder folder;
  const NamedTensors arrays{{"x", ones({2})}};
  for (const auto& [name, start] : {std::pair{"a.NPZ", "PK"},
                                    {"a.Npy", "NUMPY"},
                                    {"a.SafeTensors", R"({"__metadata__":{"format":"pt"})"},
                                    {"a.v2", "\x12\x01"}}) {
    save_tensors(folder / name, arrays);
    CHECK_THAT(read_file(folder / name).substr(0, 48), says(start));
  }
  CHECK_ERROR(save_tensors(folder / "a.CSV", arrays), says("a.CSV: Parton writes no .csv files"));
  CHECK_ERROR(save_tensors(folder / "a.json", arrays), says("no .json files"));
  CHECK(folder.files().size() == 4);
}

TEST_CASE("a file of another kind is named as such", "[formats]") {
  const TempFolder folder;
  const auto [bytes, kind] = GENERATE(table<std::string, std::string>(
      {{"\x08\x07\x12\x07pytorch" + std::string(200, '['), "it is an ONNX model, not"},
       {"\x89HDF\r\n\x1A\n", "HDF5"},
       {"\x80\x02}q", "pickle"},
       {std::string(257, 'a') + "ustar", "a tar archive; unpack it"},
       {read_file(fixture("images/gray.jpg")), "it is a JPEG image, not"}}));
  write_file(folder / "file", bytes);
  CHECK_ERROR(Symbol::load(folder / "file"), says(kind));
  CHECK_ERROR(load_tensors(folder / "file"), says(kind));
  CHECK_ERROR(data::ImageRecordDataset(folder / "file"), says(kind));
  write_file(folder / "file", "\1\0\2"s + std::string(200, '['));
  CHECK_ERROR(Symbol::load(folder / "file"), says("it is a binary file"));
}

TEST_CASE("an array that cannot be read matters only if it is used", "[formats]") {
  const auto [name, type, other] = GENERATE(table<std::string, std::string, std::string>(
      {{"a.npz", "<f8", "<U2"}, {"a.safetensors", "F64", "C64"}}));
  const TempFolder folder;
  const std::filesystem::path file = folder / name;
  save_tensors(file, {{"words", zeros({1}, DType::float64)}, {"weight", full({1, 1}, 3)}});
  std::string bytes = read_file(file);
  write_file(file, bytes.replace(bytes.find(type), type.size(), other));
  CHECK_ERROR(load_tensors(file), says("words") && says(other));

  nn::Dense net(1, {.use_bias = false});
  CHECK_ERROR(net.load_parameters(file), says("no parameters named words"));
  net.load_parameters(file, {.ignore_extra = true});
  CHECK(net(ones({1, 1})).item() == 3);
  net.export_model(folder / "m");
  CHECK(SymbolBlock::imports(folder / "m-symbol.json", {"data"}, file)(ones({1, 1})).item() == 3);
}

TEST_CASE("bfloat16 goes through NumPy's files as float32, and loses nothing", "[formats]") {
  const TempFolder folder;
  nn::Dense net(300, {.in_units = 200});
  net.initialize(init::Xavier());
  net.save_parameters(folder / "wide.npz");
  net.cast(DType::bfloat16);
  const Tensor weight = net.weight().data();
  Trainer trainer(net.collect_params(), "sgd");
  net.save_parameters(folder / "narrow.npz");
  trainer.save_checkpoint(folder / "run.npz");
  CHECK_SAME(load_tensors(folder / "narrow.npz")[0].value, cast(weight, DType::float32));
  net.initialize(init::Zero(), /*force=*/true);
  net.load_parameters(folder / "narrow.npz");
  CHECK_SAME(net.weight().data(), weight);
  net.initialize(init::Zero(), /*force=*/true);
  trainer.load_checkpoint(folder / "run.npz");
  CHECK_SAME(net.weight().data(), weight);
  CHECK_ERROR(net.load_parameters(folder / "wide.npz"), says("cast_dtype"));
}

TEST_CASE("sharded safetensors load from their index", "[formats]") {
  const TempFolder folder;
  save_tensors(folder / "1.safetensors", {{"weight", full({1, 1}, 3)}, {"unlisted", ones({1})}});
  save_tensors(folder / "2.safetensors", {{"bias", vector_of({4})}});
  nn::Dense net(1);
  const auto load = [&](const std::string& shard_of_bias) {
    write_file(
        folder / "index.json",
        R"({"metadata": {"total_size": 8}, "weight_map": {"weight": "1.safetensors", "bias": ")" +
            shard_of_bias + "\"}}");
    net.load_parameters(folder / "index.json");
  };
  load("2.safetensors");
  CHECK(net(ones({1, 1})).item() == 7);
  CHECK_ERROR(load("1.safetensors"), says("index.json: 1.safetensors: it has no array 'bias'"));
  CHECK_ERROR(load("3.safetensors"), says("3.safetensors: cannot open it"));
  CHECK_ERROR(load("a/../../2.safetensors"), says("outside its folder"));
}

}  // namespace
}  // namespace parton::test
