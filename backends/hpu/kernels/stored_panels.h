// 16-bit weights in the panels of a product, with their bits as they are.
#pragma once

#include "program.h"

namespace parton::hpu {

/// `matrix` is channels x filters, with any strides.
View add_stored_panels(Program& program, const View& matrix);

/// Gathers rows of a table that a dense layer packs too, as with tied embeddings. It reads them
/// from those panels, so that the table itself need not be in memory. `indices` and `output` are
/// dense.
void add_gather_from_panels(Program& program, const View& table, const View& indices,
                            const View& output);

}  // namespace parton::hpu
