#include "recipe.h"

#include <algorithm>
#include <cfenv>
#include <cstring>
#include <deque>
#include <mutex>
#include <omp.h>
#include <optional>

#include <parton/autograd.h>
#include <parton/memory.h>
#include <parton/threads.h>

#include "primitives.h"
#include "range.h"

namespace parton::onednn {
namespace {

// oneDNN sizes its OpenMP team from this thread's setting, both when it plans and when it runs.
class TeamSize {
 public:
  explicit TeamSize(int threads) { omp_set_num_threads(threads); }
  TeamSize(const TeamSize&) = delete;
  TeamSize& operator=(const TeamSize&) = delete;
  ~TeamSize() { omp_set_num_threads(previous_); }

 private:
  int previous_ = omp_get_max_threads();
};

// SubnormalsAsZero for this thread and the rest of its OpenMP team, which the application may
// share.
class TeamSubnormalsAsZero {
 public:
  explicit TeamSubnormalsAsZero(int threads) : threads_(threads) {
#pragma omp parallel if (threads_ > 1)
    flushing_.emplace();
  }
  TeamSubnormalsAsZero(const TeamSubnormalsAsZero&) = delete;
  TeamSubnormalsAsZero& operator=(const TeamSubnormalsAsZero&) = delete;

  ~TeamSubnormalsAsZero() {
    flushing_.reset();
    if (threads_ == 1) return;
    std::fenv_t callers;
    std::fegetenv(&callers);
#pragma omp parallel
    {
      // After a smaller team, OpenMP starts new threads, which have inherited the flags.
      if (!flushing_) std::fesetenv(&callers);
      flushing_.reset();
    }
  }

 private:
  static inline thread_local std::optional<SubnormalsAsZero> flushing_;
  int threads_;
};

// A name for a layout, which oneDNN can compare but not print. No name is given twice, so a layout
// that has been forgotten costs only a second copy of its weights.
std::string layout_name(const memory::desc& layout) {
  constexpr std::size_t most_layouts = 1024;
  static std::mutex mutex;
  static std::deque<memory::desc> latest;
  static std::size_t forgotten = 0;
  const std::lock_guard lock(mutex);
  const std::size_t number = forgotten + (std::ranges::find(latest, layout) - latest.begin());
  if (number == forgotten + latest.size()) latest.push_back(layout);
  if (latest.size() > most_layouts) {
    latest.pop_front();
    ++forgotten;
  }
  return "onednn layout " + std::to_string(number);
}

memory wrap(const memory::desc& layout, const void* data) {
  return {layout, cpu_engine(), const_cast<void*>(data)};
}

void convert(dnnl::stream& stream, memory from, memory to) {
  dnnl::reorder(from, to).execute(stream, from, to);
}

void run_on_default_kernels(const Symbol& body, const Bindings& bindings) {
  Tensors inputs;
  for (const TensorView& input : bindings.inputs.first(body.inputs().size())) {
    inputs.push_back(Tensor::create(
        input.spec, [&](void* copy) { std::memcpy(copy, input.data, input.spec.num_bytes()); }));
  }
  const autograd::PredictMode inference;
  const Tensor result = invoke(body, inputs)[0];
  for (const TensorView& output : bindings.outputs) {
    std::memcpy(output.data, result.data(), output.spec.num_bytes());
  }
}

class LayerRecipe final : public Recipe {
 public:
  LayerRecipe(Layer layer, int threads, bool flush_subnormals)
      : layer_(std::move(layer)), threads_(threads), flush_subnormals_(flush_subnormals) {
    const TeamSize team(threads_);
    description_ = onednn::describe(layer_);
    const dnnl::primitive_desc& chosen = description_.primitive;
    primitive_ = dnnl::primitive(chosen);
    const std::vector<BufferLifetime> buffers{
        {converts_source() ? chosen.src_desc(0).get_size() : 0},
        {converts_result() ? chosen.dst_desc(0).get_size() : 0},
        {chosen.scratchpad_desc().get_size()}};
    scratch_ = plan_arena(buffers);
  }

  std::size_t scratch_bytes() const override { return scratch_.bytes; }
  std::vector<KernelInfo> kernels() const override {
    return {{layer_.description + " (" + description_.primitive.impl_info_str() + ")"}};
  }

  std::unique_ptr<Executable> prepare(const Tensors& weights) const override {
    auto prepared = std::make_unique<Prepared>(*this);
    const TeamSize team(threads_);
    const bool has_weights = layer_.head_inputs.size() > 1;
    const auto folded = has_weights ? layer_.folded_weights(weights) : std::pair<Tensor, Tensor>();
    prepared->input_limit = largest_safe_input(folded.first, folded.second);
    if (!has_weights) return prepared;
    const memory::desc layout = description_.primitive.weights_desc(0);
    Tensors sources{weights[layer_.head_inputs[1]]};
    for (const int input : layer_.norm_inputs) sources.push_back(weights[input]);
    prepared->bias = folded.second;
    prepared->weights = derive_once(
        layout_name(layout) + (layer_.norm ? " " + to_string(layer_.norm->attrs()) : ""), sources,
        [&] {
          return Tensor::create({{static_cast<std::int64_t>(layout.get_size())}, DType::uint8},
                                [&](void* packed) {
                                  dnnl::stream stream(cpu_engine());
                                  convert(stream, wrap(description_.weights, folded.first.data()),
                                          wrap(layout, packed));
                                  stream.wait();
                                });
        });
    return prepared;
  }

 private:
  struct Prepared final : Executable {
    explicit Prepared(const LayerRecipe& recipe) : recipe(recipe) {}
    void launch(const Bindings& bindings) const override { recipe.launch(*this, bindings); }

    const LayerRecipe& recipe;
    Tensor weights;
    Tensor bias;
    float input_limit = 0;
  };

  bool converts_source() const { return description_.primitive.src_desc(0) != description_.source; }
  bool converts_result() const { return description_.primitive.dst_desc(0) != description_.result; }

  void launch(const Prepared& prepared, const Bindings& bindings) const {
    const TeamSize team(threads_);
    const auto is_safe = [&](int input) {
      return is_within(bindings.inputs[input], prepared.input_limit);
    };
    if (!is_safe(layer_.head_inputs[0]) || (layer_.residual && !is_safe(*layer_.residual))) {
      return run_on_default_kernels(layer_.body, bindings);
    }
    const dnnl::primitive_desc& chosen = description_.primitive;
    const auto in_scratch = [&](const memory::desc& layout, int buffer) {
      return wrap(layout, bindings.scratch + scratch_.offsets[buffer]);
    };
    const TensorView& first_output = bindings.outputs[0];
    const memory input = wrap(description_.source, bindings.inputs[layer_.head_inputs[0]].data);
    const memory output = wrap(description_.result, first_output.data);
    const memory source = converts_source() ? in_scratch(chosen.src_desc(0), 0) : input;
    const memory result = converts_result() ? in_scratch(chosen.dst_desc(0), 1) : output;
    std::unordered_map<int, memory> arguments{
        {DNNL_ARG_SRC, source},
        {DNNL_ARG_DST, result},
        {DNNL_ARG_SCRATCHPAD, in_scratch(chosen.scratchpad_desc(), 2)}};
    if (prepared.weights.defined()) {
      arguments.emplace(DNNL_ARG_WEIGHTS, wrap(chosen.weights_desc(0), prepared.weights.data()));
      arguments.emplace(DNNL_ARG_BIAS, wrap(chosen.weights_desc(1), prepared.bias.data()));
    }

    std::optional<TeamSubnormalsAsZero> flushing;
    if (flush_subnormals_) flushing.emplace(threads_);
    dnnl::stream stream(cpu_engine());
    if (converts_source()) convert(stream, input, source);
    if (layer_.residual) {
      convert(stream, wrap(description_.result, bindings.inputs[*layer_.residual].data), result);
    }
    primitive_.execute(stream, arguments);
    if (converts_result()) convert(stream, result, output);
    stream.wait();
    flushing.reset();
    if (ends_in_sigmoid_ && has_zero(first_output)) {
      return run_on_default_kernels(layer_.body, bindings);
    }
    // Without dedup_subgraph, there is an output for each reader of the result.
    for (const TensorView& repeat : bindings.outputs.subspan(1)) {
      std::memcpy(repeat.data, first_output.data, first_output.spec.num_bytes());
    }
  }

  Layer layer_;
  bool ends_in_sigmoid_ = layer_.ends_in_sigmoid();
  int threads_;
  bool flush_subnormals_;
  Description description_;
  dnnl::primitive primitive_;
  ArenaLayout scratch_;
};

}  // namespace

std::unique_ptr<Recipe> make_recipe(Layer layer, int num_threads, bool flush_subnormals) {
  return std::make_unique<LayerRecipe>(std::move(layer), num_threads, flush_subnormals);
}

}  // namespace parton::onednn
