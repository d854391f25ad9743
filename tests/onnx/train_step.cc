// One step of SGD on an imported classifier. It stores the parameters that result.
#include "onnx/train_step.h"

#include <exception>
#include <iostream>

int main(int argc, char** argv) {
  if (argc < 4) {
    std::cerr << "usage: " << argv[0] << " MODEL.onnx BATCH.npz OUTPUT.npz [BACKEND]\n";
    return 2;
  }
  try {
    parton::SymbolBlock net = parton::SymbolBlock::from_onnx(argv[1]);
    if (argc > 4) net.hybridize({.backend = argv[4]}, {{"strict", true}});
    parton::test::train_step(net, parton::load_tensors(argv[2]));
    net.save_parameters(argv[3]);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
