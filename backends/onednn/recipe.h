#pragma once

#include "layer.h"

namespace parton::onednn {

std::unique_ptr<Recipe> make_recipe(Layer layer, int num_threads, bool flush_subnormals);

}  // namespace parton::onednn
