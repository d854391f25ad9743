// Backends that compute with the default kernels, but for one flaw each.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>

#include "support/support.h"

namespace parton::test {
namespace {

using testing::Aspect;

enum class Flaw {
  none,
  int64_through_double,
  drops_nan,
  leaves_an_element,
  overwrites_its_input,
  overruns_its_scratch,
  clears_a_reused_input,
  reuses_before_it_checks,
  refuses_overlap,
  shares_a_buffer,
  rounds_by_thread_count,
  skips_a_thread,
  keeps_first_weights,
  keeps_latest_weights,
  trusts_the_reviewed_size,
  refuses_empty,
  ignores_checks,
  misreports_checks,
  writes_zeros,
};

struct FlawedRecipe : Recipe {
  FlawedRecipe(Flaw flaw, const CompileRequest& request)
      : flaw(flaw),
        body(request.subgraph),
        threads(request.num_threads),
        reviewed_bytes(request.node_attrs.get<std::size_t>("bytes", 0)),
        shared(output_bytes(body)) {}

  struct Prepared : Executable {
    Prepared(const FlawedRecipe& recipe, Tensors weights)
        : recipe(recipe), weights(std::move(weights)) {}
    void launch(const Bindings& bindings) const override { recipe.run(bindings, weights); }

    const FlawedRecipe& recipe;
    Tensors weights;
  };

  static std::size_t output_bytes(const Symbol& graph) {
    return graph.spec_of(graph.outputs()[0]).num_bytes();
  }

  std::size_t scratch_bytes() const override { return 1; }

  std::vector<Reuse> reusable_inputs() const override {
    if (body.spec_of({body.inputs()[0]}).num_bytes() != output_bytes(body)) return {};
    return {{0, 0}};
  }

  std::unique_ptr<Executable> prepare(const Tensors& weights) const override {
    if (flaw == Flaw::keeps_latest_weights || (flaw == Flaw::keeps_first_weights && kept.empty())) {
      kept = weights;
    }
    return std::make_unique<Prepared>(*this, weights);
  }

  Tensors compute(Tensors inputs) const {
    if (flaw == Flaw::int64_through_double && inputs[0].dtype() == DType::int64) {
      inputs[0] = cast(cast(inputs[0], DType::float64), DType::int64);
    } else if (flaw == Flaw::drops_nan) {
      inputs[0] = where(equal(inputs[0], inputs[0]), inputs[0], zeros_like(inputs[0]));
    } else if (flaw == Flaw::ignores_checks) {
      return {inputs[0]};
    }
    try {
      return invoke(body, inputs);
    } catch (const InvalidValue& error) {
      if (flaw == Flaw::misreports_checks) throw Error(error.what());
      throw;
    }
  }

  void run(const Bindings& bindings, Tensors inputs) const {
    const TensorView& first = bindings.outputs[0];
    const std::size_t bytes = first.spec.num_bytes();
    if (flaw == Flaw::refuses_empty && bytes == 0) throw Error("there is nothing to do");
    if (flaw == Flaw::refuses_overlap && running++ > 0) throw Error("the device is busy");
    if (flaw == Flaw::clears_a_reused_input) std::fill_n(first.as<char>(), bytes, 0);
    if (flaw == Flaw::overruns_its_scratch) bindings.scratch[1] = {};
    if (!kept.empty()) inputs = kept;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].defined()) inputs[i] = tensor_from(bindings.inputs[i]);
    }
    if (flaw == Flaw::reuses_before_it_checks) std::fill_n(first.as<char>(), bytes, 0);
    const auto* const source = static_cast<const char*>(inputs[0].data());
    if (flaw == Flaw::shares_a_buffer) std::copy_n(source, bytes, shared.begin());
    Tensors results = compute(inputs);
    if (flaw == Flaw::shares_a_buffer)
      results = compute({tensor_from({shared.data(), first.spec})});
    write(results, bindings);
    if (flaw == Flaw::overwrites_its_input) write(results, {{}, bindings.inputs, nullptr});
    running = 0;
  }

  void write(const Tensors& results, const Bindings& bindings) const {
    for (std::size_t i = 0; i < results.size(); ++i) {
      const TensorView& output = bindings.outputs[i];
      const std::size_t bytes = output.spec.num_bytes();
      if (bytes == 0) continue;
      std::memcpy(output.data, results[i].data(),
                  bytes - (flaw == Flaw::leaves_an_element ? size_of(output.spec.dtype) : 0));
      if (flaw == Flaw::writes_zeros) std::memset(output.data, 0, bytes);
      if (flaw == Flaw::trusts_the_reviewed_size && bytes > reviewed_bytes && reviewed_bytes > 0) {
        std::memset(output.as<char>() + reviewed_bytes, 0, bytes - reviewed_bytes);
      }
      if (flaw == Flaw::skips_a_thread && threads == 5) std::memset(output.data, 0, bytes / 5);
      if (flaw == Flaw::rounds_by_thread_count && threads > 1) {
        *output.as<float>() = std::nextafter(*output.as<float>(), 0.0F);
      }
    }
  }

  Flaw flaw;
  Symbol body;
  int threads;
  std::size_t reviewed_bytes;
  mutable std::vector<char> shared;
  mutable Tensors kept;
  mutable std::atomic<int> running = 0;
};

// Each node of these operators is a subgraph of its own.
Script flawed(Flaw flaw, const std::set<std::string>& ops) {
  return {.supports =
              [=](const Node& node) {
                return ops.contains(node.op()) ? Verdict::in_group(node.index()) : false;
              },
          .review =
              [](const Symbol& body, Options& attrs) {
                attrs.set("bytes", FlawedRecipe::output_bytes(body));
                return true;
              },
          .compile =
              [=](const auto& request) { return std::make_unique<FlawedRecipe>(flaw, request); }};
}

testing::CheckReport check_flawed(Flaw flaw, const std::set<std::string>& ops, int variants) {
  return testing::check_backend(backend_of(flawed(flaw, ops)),
                                {.operator_variants = variants, .graphs = 0});
}

TEST_CASE("check_backend catches each kind of flaw, and says which", "[check]") {
  struct Row {
    Flaw flaw;
    const char* op;
    Aspect aspect;
    const char* problem;
    int variants = 1;
  };
  const Row row = GENERATE(values<Row>({
      {Flaw::int64_through_double, "core.xor", Aspect::values, "of core.xor: element", 2},
      {Flaw::drops_nan, "core.floor", Aspect::values, "is 0, expected nan", 2},
      {Flaw::leaves_an_element, "relu", Aspect::memory, "unwritten"},
      {Flaw::overwrites_its_input, "relu", Aspect::memory, "it overwrites data0"},
      {Flaw::overruns_its_scratch, "relu", Aspect::memory, "outside its scratch memory"},
      {Flaw::clears_a_reused_input, "sin", Aspect::reuse, "with output 0 in input 0"},
      {Flaw::reuses_before_it_checks, "core.check", Aspect::reuse, "throws after it has reused"},
      {Flaw::refuses_overlap, "sin", Aspect::overlap, "the device is busy"},
      {Flaw::shares_a_buffer, "sin", Aspect::overlap, "a launch on another thread"},
      {Flaw::skips_a_thread, "core.exp", Aspect::thread_count, "5 threads and 1", 5},
      {Flaw::keeps_first_weights, "FullyConnected", Aspect::weights, "with new weights"},
      {Flaw::keeps_latest_weights, "FullyConnected", Aspect::weights, "a later prepare()"},
      {Flaw::trusts_the_reviewed_size, "exp", Aspect::shapes, "carved for"},
      {Flaw::refuses_empty, "exp", Aspect::empty, "there is nothing to do"},
      {Flaw::ignores_checks, "core.check", Aspect::checks, "throws nothing"},
      {Flaw::misreports_checks, "core.check", Aspect::checks, "must throw InvalidValue"},
      {Flaw::writes_zeros, "_pooling_gradient", Aspect::training, "the gradient of data0"},
      {Flaw::writes_zeros, "_optimizer_update", Aspect::optimizers, "after 3 steps"},
  }));
  const ThreadCount threads(2);
  const testing::CheckReport report = check_flawed(row.flaw, {row.op}, row.variants);
  INFO(row.problem << '\n' << report);
  CHECK(!report.passed());
  for (const testing::CheckReport::Failure& failure : report.failures) {
    CHECK(failure.aspect == row.aspect);
  }
  CHECK_THAT(printed(report), says("(" + to_string(row.aspect) + "): ") && says(row.problem));
}

TEST_CASE("check_backend trains through dropout and BatchNorm", "[check]") {
  const testing::CheckReport report = check_flawed(Flaw::writes_zeros, {"_pure"}, 1);
  Strings names;
  for (const testing::CheckReport::Failure& failure : report.failures) {
    names.push_back(failure.name);
    CHECK((failure.aspect == Aspect::training || failure.aspect == Aspect::lazy));
  }
  CHECK(names == Strings{"BatchNorm-0", "Dropout-0"});
}

TEST_CASE("check_backend passes the same backend without a flaw, in every aspect", "[check]") {
  const testing::CheckReport report =
      check_flawed(Flaw::none,
                   {"core.xor", "core.floor", "core.check", "core.exp", "relu", "sin", "exp",
                    "FullyConnected", "_pooling_gradient", "_pure", "_optimizer_update"},
                   5);
  INFO(report);
  CHECK(report.passed());
  CHECK_THAT(printed(report), !says("nothing to try"));
  CHECK(report.core_operators.at("core.xor").types ==
        std::set{DType::int8, DType::uint8, DType::int32, DType::int64, DType::boolean});
  CHECK(report.core_operators.at("core.add").claimed == 0);
  for (const std::string& op : operator_names()) {
    if (is_core_operator(op)) CHECK(report.core_operators.contains(op));
  }
  CHECK(ones({1}).device() == Device("cpu"));
}

TEST_CASE("check_backend holds a core backend to the same bits on any number of threads",
          "[check]") {
  struct Rounding : CorePartitioner {
    Verdict takes(const Node& node, const Options& /*options*/) const override {
      return node.op() == "core.atan2" && node.output_specs()[0].dtype == DType::float32;
    }
    std::unique_ptr<Recipe> compile(const CompileRequest& request) const override {
      return std::make_unique<FlawedRecipe>(Flaw::rounds_by_thread_count, request);
    }
  };
  const testing::CheckReport core = testing::check_backend(
      new_backend().add_partitioner<Rounding>().name(), {.operator_variants = 5, .graphs = 0});
  REQUIRE(core.failures.size() == 1);
  CHECK(core.failures[0].aspect == Aspect::thread_count);

  const testing::CheckReport other = check_flawed(Flaw::rounds_by_thread_count, {"core.exp"}, 5);
  CHECK(other.passed());
  CHECK_THAT(printed(other), says("the number of threads changes the rounding in 1 cases"));
}

TEST_CASE("a failure in any type is exported with its inputs, and fails again", "[check]") {
  const TempFolder folder;
  const std::string backend = backend_of(flawed(Flaw::writes_zeros, {"core.select"}));
  const testing::CheckReport report = testing::check_backend(
      backend, {.operator_variants = 1, .graphs = 0, .failure_folder = folder / ""});
  CHECK(report.failures.size() == 9);
  for (const testing::CheckReport::Failure& failure : report.failures) {
    Strings names;
    Tensors inputs;
    for (const std::string& file : folder.files()) {
      if (!file.starts_with(failure.name + "-data")) continue;
      names.push_back(file.substr(failure.name.size() + 1, 5));
      inputs.push_back(load_tensors(folder / file)[0].value);
    }
    const std::string prefix = failure.prefix.string();
    SymbolBlock model =
        SymbolBlock::imports(prefix + "-symbol.json", names, prefix + "-0000.params");
    CHECK_ERROR(model.optimize_for(inputs, {.backend = backend}, {{"verify", true}}),
                says("differs"));
  }
}

TEST_CASE("check_backend judges a backend that is only a pass", "[check]") {
  const auto check = [](const PassScript& pass) {
    return testing::check_backend(add_pass(new_backend(), pass).name(),
                                  {.operator_variants = 1, .graphs = 4});
  };
  const auto replacing = [](const std::string& old_op, const std::string& new_op) -> PassScript {
    return [=](const Symbol& graph, PassContext&) {
      return rewrite(graph, [&](const Node& node, SymbolBuilder& builder) -> Replacement {
        if (node.op() != old_op) return std::nullopt;
        return builder.add_all(Node::apply(new_op, "new", {node.inputs()[0], node.inputs()[0]}));
      });
    };
  };
  const auto aspects_of = [](const testing::CheckReport& report) {
    std::set<Aspect> aspects;
    for (const auto& failure : report.failures) aspects.insert(failure.aspect);
    return aspects;
  };

  const testing::CheckReport right = check(replacing("square", "elemwise_mul"));
  CHECK(right.passed());
  CHECK(right.total.claimed == 0);
  CHECK(right.rewritten > 0);
  CHECK(aspects_of(check(replacing("square", "elemwise_add"))).contains(Aspect::values));

  const testing::CheckReport idle = check([](const Symbol& graph, PassContext&) { return graph; });
  CHECK(!idle.passed());
  CHECK(idle.failures.empty());

  const PassScript needs_values = [](const Symbol& graph, PassContext& context) {
    for (const std::string& name : graph.input_names()) context.value_of(name).shape();
    return graph;
  };
  CHECK(aspects_of(check(needs_values)) == std::set{Aspect::lazy, Aspect::optimizers});
}

}  // namespace
}  // namespace parton::test
