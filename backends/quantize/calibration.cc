#include "calibration.h"

#include <parton/error.h>

#include "activations.h"
#include "samples.h"

namespace parton::quantize {
namespace {

constexpr Index samples_for_errors = 4;

void add_moments(Moments& moments, const Layer& layer, const Tensor& data) {
  const bool has_positions = layer.kind == Layer::Kind::convolution;
  const Index channels = has_positions ? data.shape()[1] : layer.depth();
  const Index positions = has_positions ? data.shape().slice(2).num_elements() : 1;
  const std::span<const float> values = data.values();
  if (values.empty() || channels != layer.shape[1] * layer.groups()) return;
  moments.sums.resize(channels);
  moments.squares.resize(channels);
  for (Index first = 0, channel = 0; first < std::ssize(values); first += positions) {
    double sum = 0;
    double squares = 0;
    for (const double x : values.subspan(first, positions)) {
      sum += x;
      squares += x * x;
    }
    moments.sums[channel] += sum;
    moments.squares[channel] += squares;
    channel = channel + 1 < channels ? channel + 1 : 0;
  }
  moments.count += static_cast<double>(values.size()) / static_cast<double>(channels);
}

std::string shapes_of(const Tensors& batch) {
  std::string text;
  for (const Tensor& x : batch) text += (text.empty() ? "" : " and ") + to_string(x.shape());
  return text;
}

}  // namespace

Observations calibrate(const StageContext& context, const Settings& settings,
                       const std::vector<Layer>& layers) try {
  const Activations activations =
      settings.mode == Mode::int8 ? place_activations(context, layers) : Activations();
  std::map<Value, Histogram> histograms;
  std::map<Value, std::vector<const Layer*>> readers;
  for (const Layer& layer : layers) {
    if (layer.kind != Layer::Kind::embedding) readers[layer.data].push_back(&layer);
  }

  Observations seen;
  const auto observe = [&](Value value, const Tensor& x) {
    if (x.dtype() != DType::float32) return;
    if (activations.contains(value)) histograms[value].add(x.values());
    if (!readers.contains(value)) return;
    for (const Layer* layer : readers[value])
      add_moments(seen.moments[layer->weight_key], *layer, x);
  };
  Index kept = 0;
  seen.num_samples =
      for_each_batch(settings.calibration, context.graph(), [&](const Tensors& batch) {
        try {
          evaluate(context, batch, observe);
        } catch (const OutOfMemory&) {
          throw;
        } catch (const Error& error) {
          throw Error("the model fails on a batch of shape " + shapes_of(batch) + ": " +
                      error.what());
        }
        if (kept >= samples_for_errors) return;
        seen.first_batches.push_back(batch);
        kept += batch[0].shape().rank() > 0 ? batch[0].shape()[0] : 1;
      });

  for (const auto& [value, histogram] : histograms) {
    if (!histogram.is_finite()) continue;
    const Range range = histogram.choose_range(settings);
    if (const std::string& key = activations.at(value).key; !key.empty()) {
      seen.ranges[key].include(range);
    }
    for (const Layer* layer : readers[value]) {
      seen.ranges[layer->key] = range;
      seen.ranges[layer->family_key].include(range);
    }
  }
  return seen;
} catch (const OutOfMemory&) {
  throw;
} catch (const Error& error) {
  throw Error(std::string("calibration: ") + error.what());
}

}  // namespace parton::quantize
