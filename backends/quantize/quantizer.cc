#include "quantizer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include <parton/error.h>
#include <parton/ops.h>

namespace parton::quantize {
namespace {

using Kind = Layer::Kind;

bool has_same_bits(const Tensor& a, const Tensor& b) {
  return a.spec() == b.spec() && (a.data() == b.data() || a.spec().num_bytes() == 0 ||
                                  std::memcmp(a.data(), b.data(), a.spec().num_bytes()) == 0);
}

// An embedding table that is also the output layer keeps 8 bits in w4: its errors reach the logits
// undamped, and also enter the next token.
bool is_tied_table(const Layer& layer, const std::vector<Layer>& layers) {
  const auto is_read_as = [&](Kind kind) {
    return std::ranges::any_of(layers, [&](const Layer& other) {
      return other.kind == kind && other.weight_key == layer.weight_key;
    });
  };
  return !layer.is_alone && is_read_as(Kind::embedding) && is_read_as(Kind::dense);
}

WeightFormat format_for(const Layer& layer, const std::vector<Layer>& layers,
                        const Settings& settings) {
  if (settings.mode != Mode::w4) return {8, settings.group_size};
  return is_tied_table(layer, layers) ? WeightFormat{8, usual_w8_group}
                                      : WeightFormat{4, settings.group_size};
}

std::string describe(const WeightFormat& format) {
  return std::to_string(format.bits) + "-bit weights" +
         (format.group_size > 0 ? " in groups of " + std::to_string(format.group_size) : "");
}

std::string name_of_weights(const Layer& layer) {
  const std::vector<std::string> names = layer.weight.program.input_names();
  return names.empty() ? layer.node.name() + "_weight" : names.front();
}

// Weights in groups are multiplied by the normalization's factors before they are rounded, since
// their scales have only 16 bits. Otherwise the factors go into the float32 scales, so that layers
// can share the codes.
bool has_factors_in_codes(const Layer& layer, const CodedMatrix& coded) {
  return layer.normalization && coded.scales.dtype() == DType::bfloat16;
}

double factor_after_codes(const Layer& layer, const CodedMatrix& coded, Index row) {
  return layer.normalization && !has_factors_in_codes(layer, coded)
             ? layer.normalization->factors[row]
             : 1;
}

double error_of_weights(const Layer& layer, const CodedMatrix& coded) {
  Deviation deviation;
  for (Index row = 0; row < layer.rows(); ++row) {
    const double square = std::pow(factor_after_codes(layer, coded, row), 2);
    deviation.add_squares(coded.squared_errors[row] * square, coded.squares[row] * square);
  }
  return deviation.relative();
}

void set_operator(QuantizedLayer& quantized, const Layer& layer, const WeightFormat& format) {
  const Options& old = layer.node.attrs();
  Options& attrs = quantized.attrs = {{"bits", format.bits}, {"group_size", format.group_size}};
  if (quantized.data_coding) attrs.set("zero_point", quantized.data_coding->zero_point);
  switch (layer.kind) {
    case Kind::dense:
      quantized.op = "_quantized_dense";
      attrs.set("flatten", old.get("flatten", false));
      break;
    case Kind::convolution:
      quantized.op = "_quantized_convolution";
      for (const char* key : {"kernel", "stride", "dilate", "pad", "num_group"}) {
        attrs.set(key, old.get(key, ""));
      }
      break;
    case Kind::embedding:
      quantized.op = "_quantized_embedding";
      attrs.set("output_dim", layer.depth());
      quantized.lookup = layer.lookup;
      break;
  }
}

// A few evenly spaced samples of a layer's data or result, which has that many features if the
// layer is dense. They tell its error well enough, and the default kernels are slow.
Tensor few_samples_of(const Tensor& x, const Layer& layer, Index features) {
  if (layer.kind == Kind::embedding) return x;
  const Index most = layer.kind == Kind::dense ? 32 : 4;
  const Tensor samples = layer.kind == Kind::dense ? reshape(x, {-1, features}) : x;
  const Index count = samples.shape()[0];
  if (count <= most) return samples;
  std::vector<Index> places(most);
  for (Index i = 0; i < most; ++i) places[i] = (2 * i + 1) * count / (2 * most);
  return take(samples, Tensor::from(places, {most}));
}

}  // namespace

Tensor QuantizedLayer::run(const Tensor& data) const {
  Tensors inputs{data_coding ? invoke("_quantize", {data}, data_coding->attrs())[0] : data};
  if (lookup) {
    inputs = invoke(lookup->op, {invoke("core.range", {}, row_numbers())[0], data}, lookup->attrs);
  }
  for (const SharedArray& array : arrays) inputs.push_back(array->value);
  const Tensor result = invoke(op, inputs, attrs)[0];
  return rectifies ? relu(result) : result;
}

std::vector<const QuantizedLayer*> Quantizer::quantize(const StageContext& context,
                                                       const std::vector<Layer>& layers) {
  const bool calibrates =
      !settings_.calibration.empty() && seen_.num_samples == 0 && !layers.empty();
  if (calibrates) seen_ = calibrate(context, settings_, layers);
  std::vector<const QuantizedLayer*> forms;
  for (const Layer& layer : layers) {
    if (const std::string name = changed_parameter(context, layer); !name.empty()) {
      const std::string reason = "'" + name + "' has changed since it was quantized";
      const auto [refused, is_new] = changed_.insert({name, {reason}});
      if (is_new) warn("quantize: " + reason + ", so new traces leave its layers in floats");
      forms.push_back(&refused->second);
      continue;
    }
    if (!layers_.contains(layer.key)) {
      layers_[layer.key] = make(context, layer, format_for(layer, layers, settings_));
      if (const std::string& refusal = layers_[layer.key].refusal;
          !refusal.empty() && seen_.num_samples > 0 && !calibrates) {
        warn("quantize: a new trace leaves '" + layer.node.name() + "' in floats: " + refusal);
      }
    }
    forms.push_back(&layers_[layer.key]);
  }
  if (calibrates) measure_errors(context, layers);
  return forms;
}

std::optional<AffineCoding> Quantizer::coding_of(const std::string& key) const {
  const auto range = seen_.ranges.find(key);
  if (range == seen_.ranges.end() || range->second.is_empty()) return std::nullopt;
  return AffineCoding(range->second);
}

std::string Quantizer::describe_errors() const {
  if (seen_.num_samples == 0)
    return "errors are those of the weights, since there is no calibration";
  return "calibrated on " + std::to_string(seen_.num_samples) +
         " samples; errors are those of each layer's result alone, on the first few";
}

std::string Quantizer::changed_parameter(const StageContext& context, const Layer& layer) {
  for (const std::string& name : layer.parameter_names()) {
    const Tensor value = parameter_value(context, name);
    if (!has_same_bits(originals_.try_emplace(name, value).first->second, value)) return name;
  }
  return "";
}

QuantizedLayer Quantizer::make(const StageContext& context, const Layer& layer,
                               const WeightFormat& format) {
  const StoredMatrix* const matrix = matrix_for(context, layer, format);
  if (matrix == nullptr) return {"its weights hold NaN or an infinity"};
  QuantizedLayer quantized{.form = describe(format)};
  const bool is_table = layer.kind == Kind::embedding;
  if (settings_.mode == Mode::int8 && !is_table) {
    // A trace that uses a layer more or less often than the calibrated one gets the range of all
    // uses.
    const std::string& key = seen_.ranges.contains(layer.key) ? layer.key : layer.family_key;
    quantized.data_coding = coding_of(key);
    if (!quantized.data_coding) {
      return {seen_.ranges.contains(key) ? "its data was 0 for all the samples"
                                         : "the calibration saw no finite range of its data"};
    }
    quantized.form += " and data";
  } else if (settings_.mode == Mode::dynamic && !is_table) {
    quantized.form += ", data scaled at run time";
  }
  set_operator(quantized, layer, format);
  quantized.arrays = {matrix->codes, scales_for(layer, *matrix, quantized.data_coding)};
  if (format.bits == 4) {
    if (!levels_) levels_ = store("four_bit_levels", four_bit_levels());
    quantized.arrays.push_back(levels_);
  }
  if (!is_table) {
    const SharedArray bias = bias_for(context, layer, matrix->coded);
    quantized.attrs.set("no_bias", !bias);
    if (bias) quantized.arrays.push_back(bias);
  }
  quantized.rectifies = layer.normalization && layer.normalization->rectifies;
  quantized.error = error_of_weights(layer, matrix->coded);
  return quantized;
}

const Quantizer::StoredMatrix* Quantizer::matrix_for(const StageContext& context,
                                                     const Layer& layer,
                                                     const WeightFormat& format) {
  const bool folds = layer.normalization && format.group_size > 0;
  const std::string key =
      layer.weight_key + describe(format) + (folds ? layer.normalization->key : "");
  if (!matrices_.contains(key)) {
    const Tensor weights = layer.weight.compute(context);
    std::optional<CodedMatrix> coded = code_matrix(
        layer.is_transposed ? transpose(weights) : weights,
        folds ? layer.normalization->factors : std::vector<double>(), format, columns_of(layer));
    std::optional<StoredMatrix>& matrix = matrices_[key];
    if (coded) {
      const std::string name = name_of_weights(layer);
      matrix = {*coded, store(name + "_codes", coded->codes)};
      matrix->scales = std::make_shared<StoredArray>(StoredArray{"", coded->scales});
    }
  }
  return matrices_[key] ? &*matrices_[key] : nullptr;
}

ColumnStatistics Quantizer::columns_of(const Layer& layer) const {
  const auto found = seen_.moments.find(layer.weight_key);
  if (found == seen_.moments.end()) return {};
  const auto& [sums, squares, count] = found->second;
  const double mean_square =
      std::accumulate(squares.begin(), squares.end(), 0.0) / static_cast<double>(squares.size());
  if (!std::isnormal(mean_square)) return {};
  // Other data may touch the columns that the samples have not.
  constexpr double least_importance = 0.01;
  const Index taps = layer.depth() / layer.shape[1];
  ColumnStatistics columns;
  for (std::size_t channel = 0; channel < sums.size(); ++channel) {
    columns.means.insert(columns.means.end(), taps, static_cast<float>(sums[channel] / count));
    columns.importances.insert(
        columns.importances.end(), taps,
        static_cast<float>(squares[channel] / mean_square + least_importance));
  }
  return columns;
}

SharedArray Quantizer::scales_for(const Layer& layer, const StoredMatrix& matrix,
                                  const std::optional<AffineCoding>& data_coding) {
  const std::string name = name_of_weights(layer) + "_scales";
  if (!data_coding && (!layer.normalization || has_factors_in_codes(layer, matrix.coded))) {
    if (matrix.scales->name.empty()) *matrix.scales = *store(name, matrix.coded.scales);
    return matrix.scales;
  }
  std::vector<float> scales = matrix.coded.scales.to_vector();
  for (Index row = 0; row < layer.rows(); ++row) {
    const auto scale =
        static_cast<float>(scales[row] * factor_after_codes(layer, matrix.coded, row) *
                           (data_coding ? data_coding->scale : 1));
    scales[row] = std::fpclassify(scale) == FP_SUBNORMAL ? 0 : scale;  // Subnormals are slow.
  }
  return store(name, Tensor::from(scales, {layer.rows()}));
}

// Rounded weights move each output's mean, and the bias can move it back at no cost.
SharedArray Quantizer::bias_for(const StageContext& context, const Layer& layer,
                                const CodedMatrix& coded) {
  if (!layer.bias && !layer.normalization) return nullptr;
  std::vector<double> bias = layer.bias ? layer.bias->compute(context).to_vector<double>()
                                        : std::vector<double>(layer.rows());
  if (std::ssize(bias) != layer.rows()) {
    throw Error("'" + layer.node.name() + "' has " + std::to_string(layer.rows()) +
                " outputs, but a bias of " + std::to_string(bias.size()));
  }
  for (Index row = 0; row < layer.rows(); ++row) {
    if (const auto& norm = layer.normalization) {
      bias[row] = bias[row] * norm->factors[row] + norm->shifts[row];
    }
    if (layer.is_alone) bias[row] += coded.mean_errors[row] * factor_after_codes(layer, coded, row);
  }
  return store(name_of_weights(layer) + "_bias",
               cast(Tensor::from(bias, {layer.rows()}), DType::float32));
}

// The core finds a parameter again by its name, so no name may ever stand for two arrays.
SharedArray Quantizer::store(const std::string& name, const Tensor& value) {
  std::string unique = name;
  for (int number = 1; !names_.insert(unique).second; ++number)
    unique = name + std::to_string(number);
  return std::make_shared<StoredArray>(StoredArray{unique, value});
}

// Each layer gets the float graph's data, so that its error is its own.
void Quantizer::measure_errors(const StageContext& context, const std::vector<Layer>& layers) {
  std::map<Value, std::vector<const Layer*>> by_data;
  std::map<Value, const Layer*> by_result;
  for (const Layer& layer : layers) {
    if (!layers_.contains(layer.key) || !layers_[layer.key].refusal.empty()) continue;
    by_data[layer.data].push_back(&layer);
    by_result[layer.result] = &layer;
  }
  std::map<const Layer*, Tensor> pending;
  std::map<const Layer*, Deviation> deviations;
  const auto observe = [&](Value value, const Tensor& x) {
    if (by_result.contains(value) && x.shape().num_elements() > 0) {
      const Layer* const layer = by_result[value];
      const Tensor data = few_samples_of(std::exchange(pending[layer], {}), *layer, layer->depth());
      deviations[layer].add(layers_[layer->key].run(data),
                            few_samples_of(x, *layer, layer->rows()));
    }
    if (!by_data.contains(value)) return;
    for (const Layer* layer : by_data[value]) pending[layer] = x;
  };
  for (const Tensors& batch : seen_.first_batches) evaluate(context, batch, observe);
  for (const auto& [layer, deviation] : deviations)
    layers_[layer->key].error = deviation.relative();
}

}  // namespace parton::quantize
