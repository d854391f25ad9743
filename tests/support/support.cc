#include "support/support.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <iterator>

namespace parton::test {

namespace fs = std::filesystem;

std::string error_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

bool has_backend(const std::string& name) { return std::ranges::count(backend_names(), name) > 0; }

bool skips_without(const std::string& backend) {
  if (!has_backend(backend)) skip(backend + " is not built");
  return !has_backend(backend);
}

void skip(const std::string& reason) {
  static std::set<std::string> skipped;
  const std::string test = Catch::getResultCapture().getCurrentTestName();
  if (skipped.insert(test).second) std::cout << "skipped: " << test << ": " << reason << '\n';
}

void check_elements(const Tensor& actual, const Tensor& expected, double relative,
                    double absolute) {
  REQUIRE(actual.shape() == expected.shape());
  const std::vector<double> got = actual.to_vector<double>();
  const std::vector<double> wanted = expected.to_vector<double>();
  const auto is_close = [&](double a, double b) {
    return a == b || (std::isnan(a) && std::isnan(b)) ||
           (std::isfinite(b) && std::abs(a - b) <= absolute + relative * std::abs(b));
  };
  const auto [first_wrong, its_value] = std::ranges::mismatch(got, wanted, is_close);
  const bool all_match = first_wrong == got.end();
  INFO((all_match ? ""
                  : "element " + printed(first_wrong - got.begin()) + " is " +
                        printed(*first_wrong) + ", expected " + printed(*its_value)));
  CHECK(all_match);
}

Tensor tensor_from(const TensorView& view) {
  return Tensor::create(view.spec, [&](void* data) {
    std::copy_n(view.as<char>(), view.spec.num_bytes(), static_cast<char*>(data));
  });
}

Tensor vector_of(const Floats& values) { return Tensor::from(values, {std::ssize(values)}); }

fs::path fixture(const std::string& name) { return fs::path(PARTON_FIXTURES) / name; }

std::string read_file(const fs::path& file) {
  std::ifstream in(file, std::ios::binary);
  REQUIRE(in.is_open());
  return {std::istreambuf_iterator<char>(in), {}};
}

void write_file(const fs::path& file, const std::string& bytes) {
  std::ofstream(file, std::ios::binary) << bytes;
}

Strings ops_of(const Symbol& graph) {
  Strings ops;
  for (const Node& node : graph.nodes()) {
    if (!node.is_variable()) ops.push_back(node.op());
  }
  return ops;
}

TempFolder::TempFolder() {
  std::string pattern = (fs::temp_directory_path() / "parton-test-XXXXXX").string();
  REQUIRE(mkdtemp(pattern.data()) != nullptr);
  path_ = pattern;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

Strings TempFolder::files() const {
  Strings names;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_)) {
    names.push_back(entry.path().filename().string());
  }
  std::ranges::sort(names);
  return names;
}

SymbolBlock TempFolder::round_trip(const HybridBlock& block, const Strings& input_names) const {
  block.export_model(path_ / "model");
  return SymbolBlock::imports(path_ / "model-symbol.json", input_names,
                              path_ / "model-0000.params");
}

Warnings::Warnings()
    : previous(set_warning_handler([this](const std::string& text) { messages.push_back(text); })) {
}

Warnings::~Warnings() { set_warning_handler(previous); }

nn::HybridSequential fixture_net() {
  nn::HybridSequential net;
  net.add(nn::Conv2D(4, 3, {.padding = 1}));
  net.add(nn::BatchNorm());
  net.add(nn::Activation("relu"));
  net.add(nn::MaxPool2D());
  net.add(nn::Flatten());
  net.add(nn::Dense(3));
  net.load_parameters(fixture("mxnet/net.params"));
  return net;
}

std::vector<HybridizeFlags> every_way() {
  Strings backends{"", backend_of({})};
  if (!skips_without("hpu")) backends.emplace_back("hpu");
  std::vector<HybridizeFlags> ways{{.active = false}};
  for (const std::string& backend : backends) {
    for (int choice = 0; choice < 12; ++choice) {
      const int bulk = choice / 3 % 2 == 0 ? 15 : 1;
      ways.push_back({.backend = backend,
                      .static_alloc = choice % 3 > 0,
                      .static_shape = choice % 3 > 1,
                      .inline_limit = choice < 6 ? 2 : 1000,
                      .forward_bulk_size = bulk,
                      .backward_bulk_size = bulk});
    }
  }
  return ways;
}

void in_every_mode(HybridBlock& block, const std::function<void()>& check) {
  for (const std::string mode : {"eager", "hybridized", "static", "hpu", "onednn", "lazy"}) {
    CAPTURE(mode);
    const bool is_lazy = mode == "lazy";
    const std::string backend = mode == "hpu" || mode == "onednn" ? mode : "";
    if ((is_lazy || !backend.empty()) && skips_without(is_lazy ? "hpu" : backend)) continue;
    block.hybridize({.active = mode != "eager" && !is_lazy,
                     .backend = backend,
                     .static_alloc = mode == "static"});
    const OnDevice device(is_lazy ? "hpu" : "cpu");
    check();
  }
}

nn::HybridSequential small_mlp() {
  nn::HybridSequential net;
  net.add(nn::Dense(8, {.activation = "relu", .bias_initializer = init::Uniform(0.5)}));
  net.add(nn::Dense(3));
  net.initialize(init::Xavier());
  return net;
}

}  // namespace parton::test
