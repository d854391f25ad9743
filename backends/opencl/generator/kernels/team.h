// The parts of kernels that work along lines: running totals, and the work-items that share a line.
#pragma once

#include <string>

#include "generator/source.h"

namespace parton::opencl {

/// A tensor as count × extent, where the work runs along the extent.
struct Lines {
  Expr terms;
  Index count;
  Index extent;
  Expr places{};  ///< Where each element lies in the tensor.
  /// Whether a short sum may go without compensation, as in a product or a window.
  bool may_round = true;

  bool has_wide_sums() const {
    return terms->dtype == DType::float32 && (!may_round || extent > 32);
  }
};

/// A variable into which a kernel folds values with "add", "multiply", "maximum" or "minimum".
class Total {
 public:
  /// Declares the variable. A wide sum is a compensated one, which stands in for float64:
  /// `name`_low holds what rounding took from it.
  Total(Source& source, std::string name, std::string_view function, DType dtype, bool is_wide);

  /// The total's name, and for a wide sum that of its low part.
  const std::vector<std::string>& variables() const { return variables_; }
  void add(const std::string& value) const;

  /// These pass totals between work-items, through local memory with a place for each `item`.
  void declare_shared() const;
  void share() const;
  void add_shared(const Total& other, const std::string& item) const;
  void take_shared(const std::string& item) const;

 private:
  Source& source_;
  std::vector<std::string> variables_;
  const Function& function_;
  DType dtype_;
};

/// How lines are shared out. A team is `lanes` work-items of one work-group, and takes one part of
/// one line.
struct Teams {
  /// Lines that are too few for the device are cut into parts, if `may_cut`.
  static Teams of(const Lines& lines, const Target& target, bool may_cut = false);

  Index lanes = 1;
  /// The distance between a team's work-items. It is 1 where a line is contiguous, so that loads
  /// coalesce.
  Index spacing = 1;
  Index parts = 1;
  Index groups = 0;
};

/// Writes what one team does. The code may use `team`, `line`, `lane`, and the team's range of the
/// line, from `first` to `last`. That is empty for a team without a line, which must still reach
/// the barriers.
class Team {
 public:
  Team(Source& source, const Lines& lines, const Teams& teams);

  /// A total for each lane.
  Total total(std::string name, std::string_view function) const;
  /// Adds a loop over this lane's `k`. `body` gets the variable that holds the term.
  void for_each_term(FunctionRef<void(const std::string&)> body) const;
  /// The same over the range of another loop's `head`.
  void for_each_term(const std::string& head, FunctionRef<void(const std::string&)> body) const;
  /// Gives each lane the total of all lanes, by a tree in local memory.
  void combine(const Total& total) const;

  /// These end the kernel, with results for the team or, in a loop, for element `k`.
  void finish_line(const std::vector<std::string>& results) const;
  void finish_element(const std::string& formula) const;

 private:
  Coordinates at() const { return {{"line", lines_.count}, {"k", lines_.extent}}; }

  Source& source_;
  const Lines& lines_;
  const Teams& teams_;
};

}  // namespace parton::opencl
