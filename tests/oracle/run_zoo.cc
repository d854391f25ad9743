// Runs a model of the zoo on hpu for test_zoo.py: run_zoo NAME CLASSES FOLDER, or lists them all.
#include <iostream>

#include <parton/parton.h>

int main(int argc, char** argv) {
  using namespace parton;
  try {
    if (argc != 4) {
      for (const std::string& name : zoo::model_names()) {
        std::cout << name;
        for (const std::string& path : zoo::get_model(name).collect_params().paths()) {
          std::cout << ' ' << path;
        }
        std::cout << '\n';
      }
      return 0;
    }
    const std::filesystem::path folder = argv[3];
    zoo::ImageClassifier net = zoo::get_model(argv[1], std::stoi(argv[2]));
    net.load_parameters(folder / "gluon.params");
    const Tensor images = load_tensors(folder / "images.npy").at(0).value;
    net.optimize_for(images, {.backend = "hpu"}, {{"strict", true}});
    save_tensors(folder / "scores.npy", {{"", net(images)}});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
