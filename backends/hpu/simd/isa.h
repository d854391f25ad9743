// The vector routines, written once with Highway and compiled for each instruction set.
// They work on one thread and on raw memory; the kernels above them divide the work.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

namespace parton::hpu {

using Index = std::int64_t;

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index multiple) { return ceil_div(a, multiple) * multiple; }

/// Functions of up to three elements. A truth value is 1 or 0.
enum class Function {
  identity,
  add,
  subtract,
  multiply,
  divide,
  remainder,
  power,
  atan2,
  maximum,
  minimum,
  clamp,       ///< a, kept from b to c
  leaky_relu,  ///< a, or a * b where a is not positive
  select,      ///< b where a holds, and otherwise c
  less,
  less_equal,
  equal,
  not_equal,
  negate,
  abs,
  floor,
  sqrt,
  exp,
  expm1,
  log,
  log1p,
  sin,
  cos,
  sigmoid,
  tanh,
  erf,
  gelu,
  gelu_slope,
  round_to_bfloat16,  ///< To the nearest, and from halfway to the even one.
  // Isa::apply() has none of the rest.
  convert,
  bitwise_and,
  bitwise_or,
  bitwise_xor,
  random_bits,  ///< Output b of the generator that starts at a.
};

/// The last part of an epilogue: any short chain of functions, interpreted on results that are
/// stored and still in cache. Register 0 holds the results so far, the next ones the operands, and
/// the rest what each step gives. The last step gives the results.
struct Tail {
  static constexpr int most_operands = 6;
  static constexpr int most_steps = 10;

  struct Operand {
    int buffer;
    Index offset;
    Index row_stride;
    Index column_stride;  ///< 0 or 1.
  };
  struct Step {
    Function function;
    std::array<int, 3> registers;
  };

  std::vector<Operand> operands;
  std::vector<Step> steps;
};

/// What happens to a result on its way to memory: bias, residual, clamp, slopes, rounding and
/// tail, in that order. Results are rows of columns, and the pointers are those of row 0 and column
/// 0.
struct Epilogue {
  const float* bias = nullptr;  ///< By column.
  const float* residual = nullptr;
  Index residual_stride = 0;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
  const float* slopes = nullptr;  ///< Of a leaky ReLU, by column.
  bool rounds = false;            ///< To bfloat16.
  const Tail* tail = nullptr;
  float* const* buffers = nullptr;  ///< Those that the tail's operands name,
  Index first_row = 0;              ///< and where among their elements this part starts.
  Index first_column = 0;

  /// The same for the part that starts at a row and a column.
  Epilogue from(Index row, Index column) const {
    Epilogue part = *this;
    if (bias != nullptr) part.bias += column;
    if (residual != nullptr) part.residual += row * residual_stride + column;
    if (slopes != nullptr) part.slopes += column;
    part.first_row += row;
    part.first_column += column;
    return part;
  }
};

/// How the elements of packed weights are stored. All are multiplied as float32.
enum class Format { float32, bfloat16, float16 };

constexpr Index bytes_of(Format format) { return format == Format::float32 ? 4 : 2; }

/// c = epilogue(a * b). `a` is read by indirection: a row is several contiguous "runs" of one
/// length, at `run_offsets` from its start. So a convolution needs no im2col. `b` is in panels: for
/// each Isa::panel_width columns, all its rows one after the other. The last panel is padded to
/// whole vectors.
struct Product {
  static constexpr std::array<Index, 1> one_run{0};

  Index rows;
  Index columns;
  const float* a;
  Index a_stride = 0;
  const Index* row_offsets = nullptr;  ///< In place of the stride, if set.
  std::span<const Index> run_offsets = one_run;
  Index run_length;
  const void* b;
  const void* next_b;  ///< What the next product will read; it is fetched during the last panel.
  Format b_format = Format::float32;
  float* c;
  Index c_stride;
  Epilogue epilogue{};
  /// A deeper product is summed in several passes, whose operands stay in cache. The sums wait in
  /// `c` in between, and round as they would in one pass.
  Index pass_depth = std::numeric_limits<Index>::max();
};

/// A channels-last image.
template <class T>
struct Image {
  T* data;
  Index height;
  Index width;
  Index pixel_stride;
};

/// Where a Winograd tile starts in an image. For inputs it may be in the padding.
struct WinogradTile {
  Index y;
  Index x;
};

/// A tile of Winograd's method along a line has this many inputs, whatever the filter's length.
inline constexpr int line_positions = 8;

struct LineTile {
  const float* data;
  Index step;
  Index pixels;  ///< How many are inside the image. The rest are read from `zeros`.
  const float* zeros;
  Index channels;
  Index outputs;
  Index whole_taps;  ///< How many pixels an output's window covers with all their channels.
};

/// Sums of squares, for the test of winograd_most_energy_ratio.
struct TileEnergy {
  float total;
  float least_window;  ///< A lower bound for that of any output's window.
};

/// The first `count` of a tile's `size` outputs, among the rows of a result.
struct LineOutputs {
  float* data;
  Index stride;
  Index channels;
  Epilogue epilogue;  ///< Its tail is left to the caller.
  Index size;
  Index row_step;
  Index first_row = 0;
  Index count = 0;
};

/// How a window moves along one axis.
struct Slide {
  Index kernel = 1;
  Index stride = 1;
  Index dilate = 1;
  Index pad = 0;

  Index reach() const { return (kernel - 1) * dilate + 1; }
  bool operator==(const Slide& other) const = default;
};

/// The taps of one window that fall inside the input.
struct Taps {
  Taps(const Slide& slide, Index position, Index extent)
      : start(position * slide.stride - slide.pad) {
    const auto steps = [&](Index distance) {
      return slide.dilate == 1 ? distance : ceil_div(distance, slide.dilate);
    };
    first = steps(std::max<Index>(0, -start));
    last = std::max(first, std::min(slide.kernel, steps(std::max<Index>(0, extent - start))));
  }

  Index start;  ///< Where tap 0 reads.
  Index first;
  Index last;
};

inline constexpr Index most_window_lines = 8;

/// Some output rows of one image, of a depthwise convolution or a pooling.
struct WindowRow {
  enum class Mode { weighted, max, sum, average };

  Mode mode;
  Image<const float> input;
  Index channels;
  Slide vertical;
  Slide horizontal;
  const float* weights;  ///< Taps x channels, if weighted.
  const float* center;   ///< For a weighted window of one tap: what is taken off first, or null.
  Index y;
  Index output_width;
  float* output;
  Index output_stride;
  Epilogue epilogue;
  float share = 1;  ///< For a sum: what each term is multiplied by.
  Index lines = 1;  ///< From `y` on, and at most most_window_lines.

  WindowRow line(Index i) const {
    WindowRow one = *this;
    one.y += i;
    one.output += i * output_width * output_stride;
    one.epilogue = epilogue.from(i * output_width, 0);
    one.lines = 1;
    return one;
  }
};

struct ColumnTerms {
  const float* x;
  Index x_stride;
  const float* y = nullptr;
  Index y_stride = 0;
};

/// The mean and the variance of one row or column.
struct Moments {
  /// From the sums of `count` values and of their squares, which had `origin` taken off.
  static Moments from_sums(double origin, double sum, double squares, Index count) {
    const double offset = sum / static_cast<double>(count);
    return {origin + offset, std::max(squares / static_cast<double>(count) - offset * offset, 0.0)};
  }

  /// What float32 drops of the mean, which can exceed the spread of values that are large.
  float residue() const {
    return std::isfinite(mean) ? static_cast<float>(mean - static_cast<float>(mean)) : 0;
  }
  float inverse_deviation(double epsilon) const {
    return static_cast<float>(1 / std::sqrt(variance + epsilon));
  }

  double mean;
  double variance;
};

/// What to subtract from a line's values before summing them: one of those values, so that a large
/// common offset costs no precision.
inline float origin_from(float value) { return std::isfinite(value) ? value : 0; }

/// Attention's scores, or their gradients, with a row for each key and a column for each query.
/// So a softmax runs down the columns, and no lane of a vector needs another.
struct ScoreRows {
  float* data;
  Index rows;
  Index width;  ///< Whole vectors, at most a panel. Arrays by column have this length too.
};

/// Dropout's random numbers. A score gets number firsts[column] + row of the generator `key`.
struct Draws {
  std::uint64_t key;
  const Index* firsts;
  Index threshold;  ///< A score is kept if its number is at least this,
  float scale;      ///< and is multiplied by this.
};

/// Rows of one length.
struct TokenRows {
  const float* data;
  Index stride;
  Index rows;
  Index features;
};

struct Isa {
  const char* name;
  std::int64_t target;  ///< Highway's HWY_AVX2 or the like.
  Index lanes;
  Index panel_width;

  /// `out` may be one of the inputs.
  void (*apply)(Function function, const float* a, const float* b, const float* c, float* out,
                Index count);
  void (*copy_rows)(const float* from, Index from_stride, float* to, Index to_stride, Index rows,
                    Index columns);
  /// From dense columns to dense rows. There must be at least four rows.
  void (*transpose)(const float* from, Index from_stride, float* to, Index to_stride, Index rows,
                    Index columns);
  /// The three planes of a colour image, into pixels.
  void (*interleave_three)(const float* from, Index plane_stride, float* to, Index pixels);
  void (*multiply)(const Product& product);
  /// A product with so few columns that they would leave most of a vector idle. `b` has each
  /// column's whole depth in turn, and a run is whole vectors.
  void (*multiply_thin)(const Product& product);
  /// Applies an epilogue's tail to its rows from `first_row` on, which start at `results`.
  void (*run_tail)(const Epilogue& epilogue, Index first_row, float* results, Index stride,
                   Index rows, Index columns);
  /// Transforms one panel of filters, from a row of `width` for each tap of each channel. Position
  /// p goes to out + p * stride.
  void (*winograd_filters)(Index size, const float* taps, Index channels, Index width, float* out,
                           Index stride);
  /// Transforms the inputs of a tile of `size` x `size` outputs, where the size is 2 or 4. Position
  /// p goes to out + p * stride. `zeros` holds `channels` of them, to stand for padding. It returns
  /// whether a quick test shows the tile to be even, in the sense of winograd_most_energy_ratio.
  bool (*winograd_input)(Index size, Image<const float> image, WinogradTile corner, Index channels,
                         const float* zeros, float* out, Index stride);
  /// Transforms a tile's products into its outputs. The epilogue's rows are the image's pixels.
  void (*winograd_output)(Index size, const float* in, Index stride, Index channels,
                          Image<float> image, WinogradTile corner, const Epilogue& epilogue);
  /// Position p goes to out + p * stride.
  TileEnergy (*winograd_line_input)(const LineTile& tile, float* out, Index stride);
  void (*winograd_line_output)(const float* in, Index stride, const LineOutputs& outputs);
  void (*window_row)(const WindowRow& row);
  /// For a pooling: reads `row.output` as its gradient, and adds the input's to `gradient`, a dense
  /// image.
  void (*window_gradient)(const WindowRow& row, float* gradient);
  /// Adds to `sums`, for each column, the sum over the rows of x, or of x * y if that is not null.
  void (*sum_columns)(const ColumnTerms& terms, Index rows, Index columns, double* sums);
  /// Adds each column's sum of x - origin to `sums`, and that of its square to `squares`.
  void (*sum_deviations)(const float* x, Index stride, Index rows, Index columns,
                         const float* origins, double* sums, double* squares);
  double (*sum)(const float* x, Index count);
  /// The maximum or the minimum, as `function` says. It is NaN if any element is.
  float (*extreme)(Function function, const float* x, Index count);
  Moments (*moments)(const float* x, Index count);
  /// These two normalize x * factor.
  void (*softmax)(const float* x, float factor, float* y, Index count);
  void (*log_softmax)(const float* x, float factor, float* y, Index count);
  void (*layer_norm)(const float* x, const float* gamma, const float* beta, float epsilon, float* y,
                     Index count);
  void (*rms_norm)(const float* x, const float* gamma, float epsilon, float* y, Index count);
  /// apply() for int64. A comparison gives float32, and a selection's condition is float32.
  void (*apply_to_integers)(Function function, const void* a, const void* b, const void* c,
                            void* out, Index count);

  /// Sets each column to -infinity outside its rows from `begins` to `ends`, which count from
  /// `first_row`.
  void (*hide_scores)(ScoreRows scores, Index first_row, const std::int32_t* begins,
                      const std::int32_t* ends);
  /// Raises `largest` to each column's scores.
  void (*find_largest_scores)(ScoreRows scores, float* largest);
  /// Adds a term to each row.
  void (*shift_scores)(ScoreRows scores, const float* terms, Index term_stride);
  /// Replaces each score by exp(score - largest), and adds those to `totals`.
  void (*exponentiate_scores)(ScoreRows scores, const float* largest, float* totals);
  void (*scale_scores)(ScoreRows scores, const float* factors);
  void (*drop_scores)(ScoreRows scores, const Draws& draws);
  /// The first half of softmax's gradient. `slopes` are the gradients of its results, the weights.
  /// Adds each column's sum of weights * slopes to `totals`.
  void (*weigh_slopes)(ScoreRows slopes, const float* weights, float* totals);
  /// The second half. Replaces the weights' gradients by the scores': weights * (slopes - totals).
  void (*unweigh_slopes)(ScoreRows slopes, const float* weights, const float* totals);
  /// The product of each row with each vector. Those of one vector are a row of `out`.
  void (*dot_rows)(TokenRows rows, std::span<const float* const> vectors, float* out,
                   Index out_stride);
  /// Adds the rows, times their weights, to `out`.
  void (*mix_rows)(TokenRows rows, const float* weights, float* out);
};

/// The best instruction set of this processor whose vectors have at most `max_bits`, or else the
/// narrowest.
const Isa& choose_isa(Index max_bits);

/// Every output of a tile gets rounding errors in proportion to all the tile's pixels. A tile is
/// even if their sum of squares is at most this many times that of each output's own window.
inline constexpr float winograd_most_energy_ratio = 256;

/// F(4, 3) interpolates at 0, infinity, and plus and minus these two. They round about three times
/// better than the usual 1 and 2, and their product of 1 saves a multiplication.
inline constexpr double winograd_inner_point = 0.70710678118654752440;
inline constexpr double winograd_outer_point = 1.41421356237309504880;

/// Along a line, the method interpolates at 0, infinity, and plus and minus these.
inline constexpr std::array<float, 3> winograd_line_points{1, 2, 0.5F};

}  // namespace parton::hpu
