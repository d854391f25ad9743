// Fine-tunes a pretrained ResNet-18 on a folder of images, on hpu.
#include <filesystem>

#include "pretrained.h"
#include "training.h"

namespace {

using namespace parton;

constexpr const char* usage =
    R"(fine_tune WEIGHTS FOLDER [--epochs 5] [--size 224] [--checkpoint FILE] [--output FILE]

The weights are timm's resnet18.a1_in1k (Apache-2.0):
  curl -L -o resnet18.safetensors \
    https://huggingface.co/timm/resnet18.a1_in1k/resolve/main/model.safetensors
FOLDER has a subfolder of images for each class. Every fifth image is held out for testing.
--size is the side to which the images are scaled.
--checkpoint is written every 20 steps. If it exists, the run goes on from there.
--output stores the tuned weights.)";

constexpr int batch_size = 32;
constexpr int held_out_of = 5;
constexpr int steps_per_checkpoint = 20;

data::Dataset part_of(const data::Dataset& all, bool held_out, std::int64_t side) {
  std::vector<std::int64_t> members;
  for (std::int64_t i = 0; i < all.size(); ++i) {
    if (((i + 1) % held_out_of == 0) == held_out) members.push_back(i);
  }
  namespace transforms = data::transforms;
  std::vector<data::Transform> steps{transforms::Resize(side, side)};
  if (!held_out) steps.push_back(transforms::RandomFlipLeftRight());
  steps.push_back(transforms::ToTensor());
  steps.push_back(transforms::Normalize({0.485F, 0.456F, 0.406F}, {0.229F, 0.224F, 0.225F}));
  return data::Dataset(std::ssize(members), [=](std::int64_t i) { return all[members[i]]; })
      .transform_first(steps);
}

void train_step(Block& net, Trainer& trainer, const Tensors& batch, ProgressBar& progress) {
  loss::SoftmaxCrossEntropy cross_entropy({.label_smoothing = 0.1});
  Tensor losses;
  {
    const autograd::Record recording;
    losses = cross_entropy(net(batch[0]), batch[1]);
  }
  losses.backward();
  trainer.step(losses.shape()[0]);
  progress.advance(losses.shape()[0], mean(losses).item());
}

void fine_tune(const examples::CommandLine& given) {
  const int epochs = given.options.get("epochs", 5);
  const int side = given.options.get("size", 224);
  if (given.words.size() != 2 || epochs < 1 || side < 1) throw examples::WrongUsage();
  const data::Dataset images = data::ImageFolderDataset(given.words[1]);
  if (images.size() < held_out_of) throw Error(given.words[1] + ": it needs at least five images");
  data::DataLoader loader(part_of(images, false, side), batch_size, {.shuffle = true});
  const data::Dataset held_out = part_of(images, true, side);

  zoo::ImageClassifier net =
      zoo::resnet(18, {.classes = std::ssize(data::image_classes(given.words[1]))});
  const LoadReport report =
      net.load_parameters(given.words[0], {.names = zoo::torch_resnet_names(), .skip = {"output"}});
  std::cout << "loaded " << report.loaded.size() << " parameters; " << report.unchanged.size()
            << " are new\n";
  net.initialize(init::Zero());  // Only the head is left.
  std::cout << net.optimize_for(expand_dims(held_out[0][0], 0), {.backend = "hpu"});
  net.freeze("features");
  for (const auto& [path, parameter] : net.collect_params().under("features")) {
    parameter->set_lr_mult(0.2);
  }

  Trainer trainer(net.collect_params(), "adamw",
                  {{"learning_rate", 0.005}, {"wd", 0.01}, {"clip_global_norm", 1}});
  trainer.set_schedule(schedule::Cosine(epochs * loader.size()));
  const std::filesystem::path checkpoint = given.options.get("checkpoint", "");
  if (exists(checkpoint)) trainer.load_checkpoint(checkpoint, loader);

  for (std::int64_t epoch = loader.place().epochs; epoch < epochs; ++epoch) {
    if (epoch > 0) net.unfreeze("features.7");  // The last stage, once the head has a start.
    ProgressBar progress("training", loader.num_samples());
    for (const Tensors& batch : loader) {
      train_step(net, trainer, batch, progress);
      if (!checkpoint.empty() && trainer.num_updates() % steps_per_checkpoint == 0) {
        trainer.save_checkpoint(checkpoint, loader);
      }
    }
    std::cout << "epoch " << epoch + 1 << ": held-out accuracy "
              << examples::accuracy(net, held_out) << std::endl;
  }
  if (given.options.contains("output")) net.save_parameters(given.options.get("output", ""));
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run(argc, argv, usage, {"epochs", "size", "checkpoint", "output"}, fine_tune);
}
