// The statistics that normalizations and their gradients start from.
#pragma once

#include "program.h"

namespace parton::hpu {

/// Dense vectors, with an entry for each row or column. The struct Moments in simd/isa.h defines
/// them.
struct MomentViews {
  View mean;
  View residue;
  View inverse_deviation;
  View variance;
};

enum class Lines { rows, columns };

/// The moments of each row or each column of a matrix with dense rows.
MomentViews add_moments(Program& program, const View& matrix, Lines lines, double epsilon);

}  // namespace parton::hpu
