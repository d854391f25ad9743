// What libparton-predict adds to MXNet's interface. tests/oracle/test_predict.py compares the two.
#include <cstring>
#include <sys/mman.h>
#include <thread>
#include <unistd.h>

#include <parton/c_predict_api.h>

#include "support/support.h"

namespace parton::test {
namespace {

constexpr const char* predict_backends = "PARTON_PREDICT_BACKENDS";

void succeed(int status) {
  if (status != 0) throw Error(MXGetLastError());
}

// The shape of the input "data", as the interface takes it.
struct DataShape {
  explicit DataShape(const Shape& shape)
      : starts{0, static_cast<uint32_t>(shape.rank())}, extents(shape.begin(), shape.end()) {}

  const char* key = "data";
  std::array<uint32_t, 2> starts;
  std::vector<uint32_t> extents;
};

struct ModelBytes {
  std::string model;
  std::string params{};
};

ModelBytes mxnet_bytes(const std::filesystem::path& prefix) {
  return {read_file(prefix.string() + "-symbol.json"), read_file(prefix.string() + "-0000.params")};
}

class Client {
 public:
  explicit Client(PredictorHandle handle) : handle_(handle, MXPredFree) {}
  Client(const char* model, const void* params, std::size_t size, const Shape& shape,
         int dev_type = 1) {
    DataShape data(shape);
    PredictorHandle made = nullptr;
    succeed(MXPredCreate(model, params, static_cast<int>(size), dev_type, 0, 1, &data.key,
                         data.starts.data(), data.extents.data(), &made));
    handle_.reset(made, MXPredFree);
  }
  Client(const ModelBytes& files, const Shape& shape, int dev_type = 1)
      : Client(files.model.c_str(), files.params.data(), files.params.size(), shape, dev_type) {}

  PredictorHandle handle() const { return handle_.get(); }

  Client reshaped(const Shape& shape) const {
    DataShape data(shape);
    PredictorHandle made = nullptr;
    succeed(MXPredReshape(1, &data.key, data.starts.data(), data.extents.data(), handle(), &made));
    return Client(made);
  }
  void set(const char* key, const Tensor& value) const {
    succeed(MXPredSetInput(handle(), key, static_cast<const float*>(value.data()),
                           value.shape().num_elements()));
  }
  Tensor output() const {
    uint32_t* extents = nullptr;
    uint32_t rank = 0;
    int type = -1;
    succeed(MXPredGetOutputShape(handle(), 0, &extents, &rank));
    succeed(MXPredGetOutputType(handle(), 0, &type));
    Shape shape;
    for (const uint32_t extent : std::span(extents, rank)) shape.push_back(extent);
    return Tensor::create({shape, dtype_from_mxnet_flag(type).value()}, [&](void* elements) {
      succeed(MXPredGetOutput(handle(), 0, static_cast<float*>(elements), shape.num_elements()));
    });
  }
  Tensor operator()(const Tensor& data) const {
    set("data", data);
    succeed(MXPredForward(handle()));
    return output();
  }

 private:
  std::shared_ptr<void> handle_;
};

TEST_CASE("the predict interface runs on hpu, or on what the environment names", "[predict]") {
  NEEDS_BACKEND("hpu");
  const ModelBytes net = mxnet_bytes(fixture("mxnet/net"));
  const NamedTensors answers = load_tensors(fixture("mxnet/net-results.params"));
  const Tensor& data = answers[0].value;
  const auto backends_used = [&] {
    const Client client(net, data.shape());
    CHECK_CLOSE(client(data), answers[1].value);
    std::set<std::string> backends;
    for (const profiler::Row& row : profiler::profile([&] { client(data); }, {0, 1}).rows) {
      backends.insert(row.backend);
    }
    return Strings(backends.begin(), backends.end());
  };
  CHECK(backends_used() == Strings{"hpu"});
  const auto [text, expected] =
      GENERATE(table<std::string, Strings>({{"", {"hpu"}},
                                            {"cpu", {"cpu"}},
                                            {"hpu, cpu", {"hpu"}},
                                            {" hpu exclude=Convolution,BatchNorm ", {"cpu", "hpu"}},
                                            {"hpu exclude=Convolution hpu", {"hpu"}}}));
  CAPTURE(text);
  const Environment chosen(predict_backends, text);
  CHECK(backends_used() == expected);
}

TEST_CASE("the predict interface names a bad backend or device", "[predict]") {
  NEEDS_BACKEND("hpu");
  const ModelBytes net = mxnet_bytes(fixture("mxnet/net"));
  const Shape shape{1, 2, 4, 4};
  CHECK_ERROR(Client(net, shape, 9), says("MXPredCreate: dev_type is 9"));
  const Warnings warnings;
  const Client on_gpu(net, shape, 2);
  REQUIRE(warnings.messages.size() == 1);
  CHECK_THAT(warnings.messages[0], says("runs on the CPU"));
  for (const char* const text : {"hpv", "hpu colour=red", "strict=true hpu"}) {
    const Environment chosen(predict_backends, text);
    CHECK_ERROR(Client(net, shape), says(predict_backends));
  }
}

TEST_CASE("the predict interface runs quantized models", "[predict]") {
  NEEDS_BACKEND("hpu");
  const Environment strict(predict_backends, "hpu strict=true");
  const NamedTensors answers = load_tensors(fixture("mxnet/quantized/residual-results.params"));
  const Client client(mxnet_bytes(fixture("mxnet/quantized/residual")), answers[0].value.shape());
  CHECK_CLOSE(client(answers[0].value), answers[1].value);
}

TEST_CASE("the predict interface takes ONNX bytes, with or without their count", "[predict]") {
  NEEDS_BACKEND("hpu");
  const Environment strict(predict_backends, "hpu strict=true");
  const std::string name = GENERATE("resnet", "encoder");
  const std::string bytes = read_file(fixture("onnx/" + name + ".onnx"));
  const NamedTensors answers = load_tensors(fixture("onnx/" + name + ".npz"));
  const Tensor data = cast(answers[0].value, DType::float32);
  const std::string followed = bytes + "more";
  for (const Client& client : {Client(bytes.c_str(), nullptr, 0, data.shape()),
                               Client(followed.c_str(), nullptr, bytes.size(), data.shape()),
                               Client(bytes.data(), bytes.data(), bytes.size(), data.shape()),
                               Client("", bytes.data(), bytes.size(), data.shape())}) {
    CHECK_CLOSE(client(data), answers[2].value);
    const Tensor first = slice_axis(data, 0, 0, 1);
    CHECK_CLOSE(client.reshaped(first.shape())(first), slice_axis(answers[2].value, 0, 0, 1));
  }
  const ModelBytes net = mxnet_bytes(fixture("mxnet/net"));
  CHECK_ERROR(Client({bytes, net.params}, data.shape()), says("param_bytes must be empty"));
  CHECK_ERROR(Client({net.model, bytes}, data.shape()), says("param_bytes is an ONNX model"));
}

TEST_CASE("an ONNX model's inputs and outputs are float32, unless other types are named",
          "[predict]") {
  const Environment plain(predict_backends, "cpu");
  const TempFolder folder;
  Fn doubling([](const Tensor& x) { return x + x; });
  doubling(zeros({2}, DType::int64));
  doubling.export_onnx(folder / "a.onnx");
  const std::string bytes = read_file(folder / "a.onnx");
  const Client floats({bytes}, {2});
  CHECK(floats(vector_of({3, -4})).values()[1] == -8);
  CHECK_ERROR(floats(vector_of({3, 0.5})), says("'data' has values in float32 that int64 cannot"));

  const auto with_int64 = [&](std::vector<const char*> names) {
    DataShape data({2});
    const std::vector<int> flags(names.size(), mxnet_flag(DType::int64));
    PredictorHandle made = nullptr;
    succeed(MXPredCreateEx(bytes.c_str(), nullptr, 0, 1, 0, 1, &data.key, data.starts.data(),
                           data.extents.data(), names.size(), names.data(), flags.data(), &made));
    return Client(made);
  };
  const Tensor large = Tensor::from<std::int64_t>({1, (1 << 24) + 1}, {2});
  CHECK_ERROR(with_int64({"data"})(large), says("'output0' has values in int64 that float32"));
  CHECK(with_int64({"data", "output0"})(large).values<std::int64_t>()[1] == (1 << 25) + 2);
}

TEST_CASE("a cut ONNX file is refused without reading past readable memory", "[predict]") {
  const Environment plain(predict_backends, "cpu");
  const std::string bytes = read_file(fixture("onnx/resnet.onnx"));
  const std::size_t page = sysconf(_SC_PAGESIZE);
  const std::size_t room = (bytes.size() / page + 1) * page;
  auto* const memory = static_cast<char*>(
      mmap(nullptr, 2 * room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  REQUIRE(mprotect(memory + room, room, PROT_NONE) == 0);
  for (std::size_t kept = 1; kept < bytes.size(); kept += kept < 64 ? 1 : 499) {
    char* const start = memory + room - kept - 1;
    std::memcpy(start, bytes.data(), kept);
    start[kept] = '\0';
    CAPTURE(kept);
    CHECK_ERROR(Client(start, nullptr, 0, {1, 3, 8, 8}), says("the ONNX model"));
  }
  munmap(memory, 2 * room);
}

TEST_CASE("predictors on different threads share their weights", "[predict][threads]") {
  NEEDS_BACKEND("hpu");
  const Environment strict(predict_backends, "hpu strict=true");
  const TempFolder folder;
  const Tensors inputs{random::normal({4, 512}), random::normal({4, 512}),
                       random::normal({4, 512})};
  Tensors expected;
  {
    nn::Dense dense(512);
    dense.initialize();
    for (const Tensor& x : inputs) expected.push_back(dense(x));
    dense.export_model(folder / "net");
    dense.export_onnx(folder / "net.onnx");
  }
  const bool is_onnx = GENERATE(false, true);
  const ModelBytes net =
      is_onnx ? ModelBytes{read_file(folder / "net.onnx")} : mxnet_bytes(folder / "net");
  std::vector<Client> clients{Client(net, {4, 512})};
  clients[0](inputs[0]);
  const std::size_t with_one = memory_stats().live_bytes;

  DataShape data({4, 512});
  std::array<PredictorHandle, 2> handles{};
  succeed(MXPredCreateMultiThread(net.model.c_str(), net.params.data(), net.params.size(), 1, 0, 1,
                                  &data.key, data.starts.data(), data.extents.data(), 2,
                                  handles.data()));
  for (const PredictorHandle handle : handles) clients.emplace_back(handle);
  Tensors results(inputs.size());
  {
    std::vector<std::jthread> threads;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      threads.emplace_back([&, i] {
        for (int round = 0; round < 20; ++round) {
          clients[i].reshaped({round % 3 + 1, 512});
          results[i] = clients[i](inputs[i]);
        }
      });
    }
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) CHECK_CLOSE(results[i], expected[i]);
  CHECK(memory_stats().live_bytes < with_one + 512 * 512 * sizeof(float) / 2);
}

TEST_CASE("a predictor gives no output that it has not computed", "[predict]") {
  const Environment plain(predict_backends, "cpu");
  const ModelBytes net = mxnet_bytes(fixture("mxnet/net"));
  const Tensor data = ones({1, 2, 4, 4});
  const Client whole(net, data.shape());
  CHECK_ERROR(whole.output(), says("MXPredForward has failed, or was not called"));

  const TempFolder folder;
  NamedTensors arrays = load_tensors(fixture("mxnet/net-0000.params"));
  const auto bias = std::ranges::find(arrays, "arg:conv0_bias", &NamedTensor::name);
  const Tensor value = bias->value;
  arrays.erase(bias);
  save_tensors(folder / "part.params", arrays);
  const Client part({net.model, read_file(folder / "part.params")}, data.shape());
  CHECK_ERROR(part(data), says("the parameters lack conv0_bias"));
  part.set("conv0_bias", value);
  CHECK_CLOSE(part(data), whole(data));

  const std::string bytes = read_file(fixture("onnx/encoder.onnx"));
  const Client encoder({bytes}, {1, 3});
  encoder(zeros({1, 3}));
  CHECK_ERROR(encoder(full({1, 3}, 1e6)), says("MXPredForward"));
  CHECK_ERROR(encoder.output(), says("MXPredForward has failed"));
}

TEST_CASE("the predict interface returns its errors, to the thread that made them", "[predict]") {
  const Environment plain(predict_backends, "cpu");
  const ModelBytes net = mxnet_bytes(fixture("mxnet/net"));
  const Shape shape{1, 2, 4, 4};
  CHECK_ERROR(Client({"<html>", net.params}, shape), says("symbol_json_str: it is a web page"));
  CHECK_ERROR(Client({net.model, net.model}, shape), says("param_bytes: it holds JSON"));
  CHECK_ERROR(Client(nullptr, nullptr, 0, shape), says("symbol_json_str is null"));
  CHECK_ERROR(Client(net.model.c_str(), nullptr, 5, shape), says("param_bytes is null"));
  CHECK_ERROR(Client(net, {1 << 30, 2, 1 << 30, 4}), says("MXPredCreate"));
  const Client client(net, shape);
  CHECK_ERROR(client.reshaped({1, 3, 4, 4}), says("MXPredReshape") && says("conv0"));
  CHECK_ERROR(client.set("dta", ones(shape)), says("did you mean 'data'?"));
  CHECK_ERROR(client.set("data", ones({5})), says("size is 5, but 'data' has shape (1, 2, 4, 4)"));
  CHECK_ERROR(client.set("conv0_bias", ones({5})), says("size is 5"));

  const auto throwing = [](const char* /*name*/, NDArrayHandle array, void* /*unused*/) {
    MXNDArrayFree(array);
    throw 7;
  };
  succeed(MXPredSetMonitorCallback(client.handle(), throwing, nullptr, false));
  CHECK_ERROR(client(ones(shape)), says("a callback threw"));
  succeed(MXPredSetMonitorCallback(client.handle(), nullptr, nullptr, false));
  CHECK_SAME(client(ones(shape)), Client(net, shape)(ones(shape)));

  CHECK(MXPredForward(nullptr) == -1);
  std::jthread([] { MXNDListCreate(nullptr, 0, nullptr, nullptr); }).join();
  CHECK(MXGetLastError() == std::string("MXPredForward: handle is null"));
  CHECK(MXPredFree(nullptr) == 0);
}

}  // namespace
}  // namespace parton::test
