// What the benchmarks of all-MiniLM-L6-v2 share.
#pragma once

#include <filesystem>

#include <parton/zoo.h>

#include "turns.h"

namespace benchmark {

inline parton::zoo::Bert minilm(const std::filesystem::path& weights,
                                const parton::Options& options) {
  parton::zoo::Bert net({.units = 384, .hidden_units = 1536, .layers = 6, .heads = 12});
  net.load_parameters(weights, {.names = parton::zoo::transformers_bert_names()});
  hybridize(net, options);
  return net;
}

}  // namespace benchmark
