// What the zoo's name maps share.
#pragma once

#include <string>

#include <parton/name_map.h>

namespace parton::zoo {

/// PyTorch calls a normalization's gamma and beta its weight and bias.
inline void add_norm_names(NameMap& names, const std::string& in_file,
                           const std::string& in_block) {
  names.add(in_file + ".weight", in_block + ".gamma");
  names.add(in_file + ".bias", in_block + ".beta");
}

}  // namespace parton::zoo
