#include <csignal>
#include <sys/resource.h>

#include "fuzz/targets.h"
#include "support/support.h"

namespace parton::test {
namespace {

std::string array_list(const std::string& record) {
  return bytes_of<std::uint64_t, std::uint64_t, std::uint64_t>(0x112, 0, 1) + record +
         bytes_of<std::uint64_t>(0);
}

TEST_CASE("every type and shape survives every format", "[formats]") {
  const TempFolder folder;
  NamedTensors tensors{
      {"scalar", reshape(ones({1}), {1})}, {"empty", zeros({0, 2})}, {"größe/ü", ones({})}};
  for (const char* type :
       {"float32", "float64", "float16", "bfloat16", "int8", "uint8", "int32", "int64", "bool"}) {
    tensors.push_back({type, cast(reshape(arange(0, 6), {2, 3}), parse_dtype(type))});
  }
  const std::string name = GENERATE("a.params", "a.npz", "a.safetensors");
  save_tensors(folder / name, tensors);
  if (name == "a.safetensors") {
    std::ranges::stable_sort(tensors, std::greater(),
                             [](const NamedTensor& entry) { return size_of(entry.value.dtype()); });
  }
  const NamedTensors loaded = load_tensors(folder / name);
  REQUIRE(loaded.size() == tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    CHECK(loaded[i].name == tensors[i].name);
    const Tensor& value = tensors[i].value;
    const Tensor in_numpy = value.dtype() == DType::bfloat16 ? cast(value, DType::float32) : value;
    CHECK_SAME(loaded[i].value, name == "a.npz" ? in_numpy : value);
    save_tensors(folder / "one.npy", {tensors[i]});
    CHECK_SAME(load_tensors(folder / "one.npy")[0].value, in_numpy);
  }
  save_tensors(folder / name, {});
  CHECK(load_tensors(folder / name).empty());
}

TEST_CASE("NumPy's orders and byte orders read alike", "[formats]") {
  const NamedTensors tables = load_tensors(fixture("mxnet/tables.npz"));
  CHECK(tables.size() == 4);
  for (const auto& [name, table] : tables) {
    CHECK(table.shape() == Shape{2, 3});
    CHECK(table.to_vector() == Floats{0, 1, 2, 3, 4, 5});
  }
}

TEST_CASE("MXNet's sparse arrays and rarer types are read", "[formats]") {
  const auto [file, count] = GENERATE(std::pair{"tables.params", 8U}, std::pair{"tables.npz", 6U});
  const NamedTensors tables = load_parameter_file(fixture("mxnet/files") / file);
  CHECK(tables.size() == count);
  for (const NamedTensor& table : tables) {
    CAPTURE(table.name);
    CHECK(table.value.shape() == Shape{3, 3});
    CHECK(table.value.to_vector() ==
          (table.name.starts_with("no_") ? Floats(9, 0) : Floats{0, 1, 2, 0, 0, 0, 3, 0, 0}));
  }
}

TEST_CASE("records of NumPy mode hold scalars and empty arrays", "[formats]") {
  const NamedTensors arrays = load_tensors(fixture("mxnet/files/numpy_mode.params"));
  CHECK_SAME(arrays.at(0).value, full({}, 7));
  CHECK(arrays.at(1).value.shape() == Shape{0, 2});
}

TEST_CASE("what version 0.1 wrote is read, and is written alike", "[formats]") {
  const TempFolder folder;
  for (const char* file : {"tables.params", "tables.npz", "tables.safetensors", "table.npy"}) {
    const NamedTensors tables = load_tensors(fixture("v0.1") / file);
    CHECK(tables.size() == (file == std::string("table.npy") ? 1 : 3));
    for (const auto& [name, table] : tables) {
      CHECK_SAME(table, Tensor(cast(reshape(arange(0, 6), {2, 3}),
                                    parse_dtype(name.empty() ? "float32" : name))));
    }
    if (file == std::string("tables.npz")) continue;  // Its bytes depend on libzip's version.
    save_tensors(folder / file, tables);
    const std::string old = read_file(fixture("v0.1") / file);
    if (file == std::string("tables.safetensors")) {  // It has gained metadata.
      CHECK_THAT(read_file(folder / file), says(old.substr(9, old.find("}}") - 7)));
      CHECK(read_file(folder / file).ends_with(old.substr(8 + static_cast<unsigned char>(old[0]))));
    } else {
      CHECK(read_file(folder / file) == old);
    }
  }
}

TEST_CASE("the fuzzers' seeds and findings are read or refused", "[formats]") {
  for (const fuzz::Target& target : fuzz::targets()) {
    const auto folder = fixture("../fuzz/inputs") / target.name;
    REQUIRE(!std::filesystem::is_empty(folder));
    for (const auto& input : std::filesystem::directory_iterator(folder)) {
      CAPTURE(input.path());
      const std::string error = error_of([&] { target.parse(read_file(input)); });
      CHECK((error != "no error") == input.path().filename().string().starts_with("bad-"));
    }
  }
}

TEST_CASE("the older kinds of record are read", "[formats]") {
  const TempFolder folder;
  const std::string rest = bytes_of(2, 0, 0, 1.5F, 2.5F);  // On GPU 0, float32.
  for (const std::string& record :
       {bytes_of(1U, 2U) + rest, bytes_of(0xF993FAC8U, 1, std::int64_t{2}) + rest}) {
    write_file(folder / "old.params", array_list(record));
    CHECK(load_tensors(folder / "old.params")[0].value.to_vector() == Floats{1.5, 2.5});
  }
}

TEST_CASE("a damaged file of arrays is refused before memory is taken", "[formats]") {
  const TempFolder folder;
  const auto error_for = [&](const std::string& bytes) {
    write_file(folder / "bad", bytes);
    return error_of([&] { load_tensors(folder / "bad"); });
  };
  save_tensors(folder / "a.npy", {{"", ones({3})}});
  for (const auto& file :
       {fixture("mxnet/net.params"), fixture("mxnet/files/tables.params"),
        fixture("mxnet/tables.npz"), fixture("v0.1/tables.safetensors"), folder / "a.npy"}) {
    const std::string whole = read_file(file);
    for (std::size_t size = 0; size < whole.size(); size += 7) {
      CHECK_THAT(error_for(whole.substr(0, size)), says("bad: "));
    }
  }
  const std::int64_t allocations = memory_stats().allocations;
  CHECK_THAT(error_for(array_list(bytes_of(0xF993FAC9U, 0, 1, std::int64_t{1} << 40, 1, 0, 0))),
             says("array 1 of 1: it is cut short"));
  CHECK(memory_stats().allocations == allocations);
  const auto one_row = [](std::int64_t rows, std::int64_t row) {
    const std::int64_t one = 1;
    return array_list(bytes_of(0xF993FAC9U, 1, 1, one, 1, rows, 1, 0, 0, 6, 1, one, 2.5F, row));
  };
  CHECK(error_for(one_row(2, 1)) == "no error");
  CHECK_THAT(error_for(one_row(2, 2)), says("sparse row 2 is out of range"));
  CHECK_THAT(error_for(one_row(1 << 30, 1)), says("too many for a file of this size"));
  CHECK_THAT(error_for(array_list(bytes_of(0xF993FAC9U, 0, 13))), says("rank is 13"));
  CHECK_THAT(error_for("version https://git-lfs.github.com/spec/v1\n"), says("Git LFS"));
  CHECK_THAT(error_for("\n\n<!doctype html>\n<title>"), says("web page"));
  CHECK_THAT(error_for(read_file(fixture("labels-idx1-ubyte.gz"))), says("unpack it"));
  CHECK_THAT(error_for(array_list(bytes_of(0xF993FAC9U, 7))), says("storage type 7"));
  CHECK_THAT(error_for(read_file(fixture("mxnet/net-symbol.json"))), says("swapped"));
}

// Makes writes fail as they do on a full disk.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limited{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limited);
  }
  FileSizeLimit(const FileSizeLimit&) = delete;
  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit before_{};
};

TEST_CASE("a failed export leaves both earlier files whole", "[formats]") {
  const TempFolder folder;
  nn::HybridSequential small = small_mlp();
  small(ones({1, 2}));
  small.export_model(folder / "model");
  const std::string json = read_file(folder / "model-symbol.json");
  const std::string params = read_file(folder / "model-0000.params");

  nn::Dense large(100);
  large.initialize();
  large(ones({1, 100}));
  std::string error;
  {
    const FileSizeLimit limit(10'000);  // The graph fits, and the parameters do not.
    error = error_of([&] { large.export_model(folder / "model"); });
  }
  CHECK_THAT(error, says("cannot write") && says("model-0000.params"));
  std::filesystem::create_directory(folder / "model-0001.params");
  CHECK_ERROR(large.export_model(folder / "model", 1), says("model-0001.params"));
  CHECK_ERROR(large.export_model(folder / "absent/model"), says("No such file"));

  CHECK(read_file(folder / "model-symbol.json") == json);
  CHECK(read_file(folder / "model-0000.params") == params);
  CHECK(folder.files() == Strings{"model-0000.params", "model-0001.params", "model-symbol.json"});
}

}  // namespace
}  // namespace parton::test
