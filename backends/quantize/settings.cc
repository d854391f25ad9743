#include "settings.h"

#include <algorithm>
#include <vector>

#include <parton/error.h>

namespace parton::quantize {
namespace {

constexpr Index usual_w4_group = 32;
constexpr Index largest_group = 1024;
constexpr double usual_tolerance = 0.1;

// In the order of the enumerations.
const std::vector<std::string> mode_names{"int8", "dynamic", "w8", "w4"};
const std::vector<std::string> method_names{"minmax", "percentile", "entropy", "mse"};

template <class Choice>
Choice chosen(const std::vector<std::string>& names, const std::string& name) {
  return static_cast<Choice>(std::ranges::find(names, name) - names.begin());
}

// An option whose default depends on others is declared as empty or 0, which stands for "not
// given".
template <class T>
std::optional<T> given(const Options& options, const std::string& name, bool applies,
                       const std::string& where) {
  const T value = options.get<T>(name);
  if (value == T{}) return std::nullopt;
  if (!applies) throw Error("'" + name + "' applies only " + where);
  return value;
}

void require_value(bool holds, const Options& options, const std::string& name,
                   const std::string& expected) {
  if (!holds)
    throw Error("'" + name + "' is " + options.get(name, "") + ", but must be " + expected);
}

}  // namespace

void declare_options(Backend& backend) {
  backend
      .add_option("mode", "",
                  "int8 for calibrated activations, dynamic for scaling them at run time, or w8 or "
                  "w4 for weights in groups; by default int8 with calibration, and else dynamic",
                  mode_names)
      .add_option("calibration", "",
                  "an .npz file with an array of samples for each input; int8 needs it")
      .add_option("ranges", "", "how int8 chooses the range of an activation; by default mse",
                  method_names)
      .add_option("percentile", 0.0, "for ranges=percentile: where to clip; by default 99.999")
      .add_option("group_size", 0,
                  "how many weights share a scale; by default 64 in w8, and 32 in w4")
      .add_option("tolerance", 0.0,
                  "for verify: the largest relative error of an output; by default 0.1");
}

Settings::Settings(const Options& options) : calibration(options.get("calibration", "")) {
  if (const auto name = options.get<std::string>("mode"); !name.empty()) {
    mode = chosen<Mode>(mode_names, name);
  } else if (!calibration.empty()) {
    mode = Mode::int8;
  }
  if (mode == Mode::int8 && calibration.empty()) {
    throw Error(
        "mode=int8 needs the option 'calibration', an .npz file of sample inputs; the modes "
        "dynamic, w8 and w4 need none");
  }
  if (const auto name = given<std::string>(options, "ranges", mode == Mode::int8, "to mode=int8")) {
    ranges = chosen<RangeMethod>(method_names, *name);
  }
  percentile = given<double>(options, "percentile", ranges == RangeMethod::percentile,
                             "to mode=int8 with ranges=percentile")
                   .value_or(percentile);
  require_value(percentile > 50 && percentile <= 100, options, "percentile",
                "above 50 and at most 100");

  if (mode == Mode::w8) group_size = usual_w8_group;
  if (mode == Mode::w4) group_size = usual_w4_group;
  group_size = given<Index>(options, "group_size", group_size > 0, "to the modes w8 and w4")
                   .value_or(group_size);
  require_value(group_size >= 0 && group_size <= largest_group && group_size % 8 == 0, options,
                "group_size", "a multiple of 8 from 8 to 1024");

  const bool verifies = options.get("verify", false);
  const double allowed =
      given<double>(options, "tolerance", verifies, "with verify=true").value_or(usual_tolerance);
  require_value(allowed > 0, options, "tolerance", "above 0");
  if (verifies) tolerance = allowed;

  if (options.get("dedup_subgraph", false) || options.get("min_subgraph_size", 1) != 1) {
    throw Error("it makes no subgraphs, so 'dedup_subgraph' and 'min_subgraph_size' do not apply");
  }
}

}  // namespace parton::quantize
