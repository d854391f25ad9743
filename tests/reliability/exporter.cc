// Exports a model into the present folder, or prints what the export there computes:
// exporter NUMBER EPOCH [RENAMES kill|fail|fail-twice [no-links]], or exporter load EPOCH
// It is killed after that many renames, or the next one fails. With fail-twice, so does the
// second one of the rollback.
#include <csignal>
#include <fcntl.h>
#include <iostream>
#include <unistd.h>
#include <utility>

#include <parton/parton.h>

namespace {

int renames_left = -1;
bool dies = false;
bool fails_again = false;
bool has_links = true;

}  // namespace

// These take the place of the C library's.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" int rename(const char* from, const char* to) noexcept {
  if (renames_left-- != 0) return renameat(AT_FDCWD, from, AT_FDCWD, to);
  if (dies) std::raise(SIGKILL);
  if (std::exchange(fails_again, false)) renames_left = 1;
  errno = EIO;
  return -1;
}

extern "C" int symlink(const char* destination, const char* link) noexcept {
  if (has_links) return symlinkat(destination, AT_FDCWD, link);
  errno = EPERM;
  return -1;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

int main(int argc, char** argv) try {
  using namespace parton;
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.at(0) == "load") {
    SymbolBlock net =
        SymbolBlock::imports("m-symbol.json", {"data"}, "m-000" + words.at(1) + ".params");
    std::cout << net(ones({1, 1})).item();
    return 0;
  }
  // The graph has the first digit of the result, and the weights have the second.
  const double number = std::stod(words[0]);
  nn::HybridSequential net;
  net.add(nn::Dense(1));
  net.add(nn::HybridLambda([=](const Tensor& x) { return x + 10 * number; }));
  net.initialize(init::Constant(number));
  net(ones({1, 1}));
  if (words.size() > 3) {
    renames_left = std::stoi(words[2]);
    dies = words[3] == "kill";
    fails_again = words[3] == "fail-twice";
    has_links = words.size() == 4;
  }
  net.export_model("m", std::stoi(words.at(1)));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
