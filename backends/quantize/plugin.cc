// The `quantize` backend: one graph pass. See docs/quantization.md.
#include <algorithm>
#include <sstream>

#include <parton/autograd.h>
#include <parton/error.h>
#include <parton/plugin.h>

#include "rewriting.h"

namespace parton::quantize {
namespace {

std::string as_percent(double share) {
  std::ostringstream text;
  text.precision(3);
  text << 100 * share << '%';
  return text.str();
}

// An array counts for the first layer that has it, and a float one only if the graph has lost it.
void report_layers(PassContext& context, const Symbol& result, const std::vector<Layer>& layers,
                   const std::vector<const QuantizedLayer*>& forms) {
  const std::vector<std::string> remaining = result.input_names();
  std::set<std::string> counted(remaining.begin(), remaining.end());
  std::set<const StoredArray*> stored;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const Node& node = layers[i].node;
    PartitionReport::RewriteEntry entry{node.name(), node.op(), node.block(), forms[i]->form,
                                        forms[i]->error};
    for (const std::string& name : layers[i].parameter_names()) {
      if (counted.insert(name).second)
        entry.bytes_before += context.value_of(name).spec().num_bytes();
    }
    for (const SharedArray& array : forms[i]->arrays) {
      if (stored.insert(array.get()).second) entry.bytes_after += array->value.spec().num_bytes();
    }
    context.report(std::move(entry));
  }
}

// On the call's samples, or else on the calibration's first.
void verify_outputs(PassContext& context, const Symbol& result, std::vector<Tensors> batches,
                    double tolerance) {
  Tensors samples;
  for (const Node& input : data_inputs(context.graph())) {
    samples.push_back(context.value_of(input.name()));
  }
  if (std::ranges::all_of(samples, &Tensor::defined)) batches = {samples};
  if (batches.empty()) throw Error("verify: it needs a value for each input, or 'calibration'");
  std::vector<Deviation> deviations(result.outputs().size());
  for (const Tensors& batch : batches) {
    const Tensors exact = outputs_of(context.graph(), context, batch);
    const Tensors actual = outputs_of(result, context, batch);
    for (std::size_t i = 0; i < exact.size(); ++i) deviations[i].add(actual[i], exact[i]);
  }
  for (std::size_t i = 0; i < deviations.size(); ++i) {
    const double error = deviations[i].relative();
    const std::string finding = "verify: on the sample inputs, output " + std::to_string(i) +
                                " is off by " + as_percent(error);
    if (!(error <= tolerance))
      throw Error(finding + ", and 'tolerance' allows " + as_percent(tolerance));
    context.note(finding);
  }
}

void refuse_if_carved(const PassContext& context, const std::vector<Refusal>& refusals) {
  for (const auto& [node, reason] : refusals) {
    if (node.subgraph() == nullptr || context.excluded_by(node)) continue;
    throw Error("it finds no layer outside subgraphs such as '" + node.name() +
                "'; apply it before the backends that make those, as .clear = true does, or first "
                "write a file without them, with parton optimize --flatten");
  }
}

class QuantizePass final : public GraphPass {
 public:
  Symbol run(const Symbol& /*graph*/, PassContext& context) override {
    const autograd::PredictMode prediction;
    const Settings settings(context.options());
    const bool is_replay = context.memory().has_value();
    if (!is_replay) context.memory() = Quantizer(settings);
    auto& quantizer = std::any_cast<Quantizer&>(context.memory());

    auto [found, refusals] = find_layers(context, settings);
    if (found.empty()) refuse_if_carved(context, refusals);
    std::vector<Layer> layers;
    std::vector<const QuantizedLayer*> forms;
    auto candidate = found.begin();
    for (const QuantizedLayer* form : quantizer.quantize(context, found)) {
      Layer& layer = *candidate++;
      if (!form->refusal.empty()) {
        refusals.push_back({layer.node, form->refusal});
        continue;
      }
      if (layer.normalization && layer.normalization->has_training_form) {
        context.forbid_training("it has folded BatchNorm into the layers");
      }
      layers.push_back(std::move(layer));
      forms.push_back(form);
    }
    Symbol result = with_quantized_layers(context, quantizer, layers, forms);

    report_layers(context, result, layers, forms);
    for (const auto& [node, reason] : refusals) context.decline(node, reason);
    context.note(layers.empty() ? "no layer was quantized" : quantizer.describe_errors());
    std::vector<Tensors> batches = quantizer.take_batches();
    if (settings.tolerance && !is_replay) {
      verify_outputs(context, result, std::move(batches), *settings.tolerance);
    }
    return result;
  }
};

}  // namespace
}  // namespace parton::quantize

PARTON_PLUGIN() {
  parton::Backend& backend =
      parton::register_backend("quantize")
          .set_summary("rounds layers to 8 or 4 bits, before another backend")
          .add_pass<parton::quantize::QuantizePass>();
  parton::quantize::declare_options(backend);
}
