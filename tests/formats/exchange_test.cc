// What is shared with other libraries: safetensors, their names for weights, and DLPack.
#include <array>
#include <dlpack/dlpack.h>

#include "support/support.h"

namespace parton::test {
namespace {

std::string safetensors(const std::string& header, const std::string& data) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& offsets) {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":[)" + shape +
         R"(],"data_offsets":[)" + offsets + "]}";
}

TEST_CASE("what the safetensors library wrote is read", "[formats]") {
  const NamedTensors tables = load_tensors(fixture("pytorch/tables.safetensors"));
  CHECK(tables.size() == 9);
  for (const auto& [name, table] : tables) {
    CHECK(table.spec() == TensorSpec{{2, 3}, name == "int16" ? DType::int32 : parse_dtype(name)});
    CHECK(table.to_vector() == Floats{0, 1, 2, 3, 4, 5});
  }
}

TEST_CASE("a safetensors header of any length is recognized", "[formats]") {
  const TempFolder folder;
  // As bytes, these start like JSON, like an array list and like gzip.
  for (const std::size_t length : {0x7B, 0x112, 0x8B1F}) {
    std::string header = "{" + entry("x", "I16", "", "0,2") + "}";
    header.resize(length, ' ');
    write_file(folder / "x", safetensors(header, "\xFE\xFF"));
    CHECK(load_tensors(folder / "x").at(0).value.item() == -2);
  }
}

TEST_CASE("bad safetensors files name the array and the cause", "[formats]") {
  const TempFolder folder;
  const auto error_for = [&](const std::string& entries, const std::string& data = "ab") {
    write_file(folder / "bad", safetensors("{" + entries + "}", data));
    return error_of([&] { load_tensors(folder / "bad"); });
  };
  const std::string first = entry("a", "U8", "2", "0,2");
  CHECK(error_for(first) == "no error");
  CHECK_THAT(error_for(first, "a"), says("bad: array 'a': it is cut short"));
  CHECK_THAT(error_for(first, "abc"), says("belong to no array"));
  CHECK_THAT(error_for(first + "," + entry("b", "U8", "2", "0,2")), says("'b': it starts at"));
  CHECK_THAT(error_for(entry("a", "F32", "2", "0,2")), says("takes 8 bytes"));
  CHECK_THAT(error_for(entry("a", "F8_E4M3", "2", "0,2")), says("'F8_E4M3' is not supported"));
  CHECK_THAT(error_for(entry("a", "U8", "-2", "0,2")), says("(-2,)"));
  CHECK_THAT(error_for(entry("a", "U64", "", "0,8"), std::string(8, '\xFF')), says("too large"));
  const std::int64_t allocations = memory_stats().allocations;
  CHECK_THAT(error_for(entry("a", "U8", "1e12", "0,1e12")), says("cut short"));
  CHECK(memory_stats().allocations == allocations);

  CHECK_ERROR(save_tensors(folder / "a.safetensors", {{"", ones({1})}}), says("needs a name"));
  CHECK(folder.files() == Strings{"bad"});
}

TEST_CASE("a name map works in both directions", "[formats]") {
  const NameMap names{{"h.*.mlp.*", "layers.*.*"}, {"h.*.*.*", "other.*.*.*"}, {"*.steps", ""}};
  CHECK(names.to_block("h.3.mlp.bias") == "layers.3.bias");
  CHECK(names.to_file("layers.3.bias") == "h.3.mlp.bias");
  CHECK(names.to_block("h.*.a.b") == "other.*.a.b");
  CHECK(names.to_block("h.3.mlp.fc.bias") == "h.3.mlp.fc.bias");
  CHECK(names.to_block("norm.steps").empty());
  CHECK_ERROR(NameMap().add("layer*.weight", "*.weight"), says("whole part"));
  CHECK_ERROR(NameMap().add("*.*", "*.weight"), says("same number of stars"));
}

TEST_CASE("parameters are saved and loaded under other names", "[formats]") {
  const TempFolder folder;
  const auto file = folder / "net.safetensors";
  nn::HybridSequential saved = small_mlp();
  nn::HybridSequential loaded = small_mlp();
  const Tensor x = ones({1, 2});
  const Tensor expected = saved(x);
  const NameMap names{{"fc.*.*", "*.*"}};
  saved.save_parameters(file, names);
  CHECK(load_tensors(file).at(0).name == "fc.0.weight");
  CHECK_ERROR(loaded.load_parameters(file), says("no parameters named fc.0.weight"));
  CHECK_ERROR(loaded.load_parameters(file, {.names = {{"fc.0.bias", "fc.1.bias"}}}),
              says("two arrays are named 'fc.1.bias'"));
  CHECK_ERROR(saved.save_parameters(file, {{"1.bias", "0.bias"}}), says("also saved as '1.bias'"));
  loaded.load_parameters(file, {.names = names});
  CHECK_SAME(loaded(x), expected);
}

// Another library's tensor.
struct Lender {
  Lender() = default;
  Lender(const Lender&) = delete;

  Floats values{0, 1, 2, 3, 4, 5, 6};
  std::array<std::int64_t, 2> shape{2, 3};
  int deleted = 0;
  DLManagedTensor managed{
      {values.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), nullptr, sizeof(float)},
      this,
      [](DLManagedTensor* self) { ++static_cast<Lender*>(self->manager_ctx)->deleted; }};
};

TEST_CASE("DLPack shares memory both ways, for as long as either side needs it", "[formats]") {
  Lender lender;
  const std::int64_t allocations = memory_stats().allocations;
  DLManagedTensor* const lent_on = to_dlpack(from_dlpack(&lender.managed));
  CHECK(memory_stats().allocations == allocations);
  const DLTensor& view = lent_on->dl_tensor;
  CHECK(view.data == &lender.values[1]);
  CHECK((view.ndim == 2 && view.shape[1] == 3 && view.strides[0] == 3 && view.dtype.bits == 32));
  CHECK(lender.deleted == 0);
  CHECK(sum(from_dlpack(lent_on)).item() == 21);
  CHECK(lender.deleted == 1);

  for (const char* type : {"float64", "float16", "bfloat16", "int8", "uint8", "int64", "bool"}) {
    const Tensor ours = ones({}, parse_dtype(type));
    const Tensor back = from_dlpack(to_dlpack(ours));
    CHECK((back.data() == ours.data() && back.spec() == ours.spec()));
  }
  CHECK(from_dlpack(to_dlpack(zeros({0, 2}))).shape() == Shape{0, 2});
}

TEST_CASE("DLPack copies what is strided, and leaves what it refuses to the caller", "[formats]") {
  Lender lender;
  DLTensor& view = lender.managed.dl_tensor;
  std::array<std::int64_t, 2> strides{-1, 2};
  view.strides = strides.data();
  CHECK(from_dlpack(&lender.managed).to_vector() == Floats{1, 3, 5, 0, 2, 4});
  view.dtype.lanes = 4;
  CHECK_ERROR(from_dlpack(&lender.managed), says("4 lanes"));
  view.device.device_type = kDLCUDA;
  CHECK_ERROR(from_dlpack(&lender.managed), says("must be the CPU's"));
  CHECK_ERROR(from_dlpack(nullptr), says("null"));
  CHECK(lender.deleted == 1);
}

TEST_CASE("a buffer that is shared again is a new weight for hpu", "[formats]") {
  NEEDS_BACKEND("hpu");
  Lender lender;
  nn::Dense dense(2, {.use_bias = false, .in_units = 3});
  dense.weight().set_data(from_dlpack(&lender.managed));
  const Tensor x = ones({1, 3});
  CHECK(dense.optimize_for(x, {.backend = "hpu"}).claimed_nodes() == 1);
  CHECK(dense(x).to_vector() == Floats{6, 15});

  dense.weight().set_data(zeros({2, 3}));
  dense(x);
  REQUIRE(lender.deleted == 1);
  lender.values[1] = 11;
  dense.weight().set_data(from_dlpack(&lender.managed));
  CHECK(dense(x).to_vector() == Floats{16, 15});
}

}  // namespace
}  // namespace parton::test
