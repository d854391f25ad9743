// Multiplies on several threads with whichever OpenBLAS the loader finds, and prints its kind.
#include <dlfcn.h>
#include <iostream>

#include <parton/parton.h>

namespace {

using namespace parton;

template <class Function>
Function* find_function(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

// Small whole numbers, so that every product is exact.
void multiply() {
  constexpr std::int64_t size = 700;
  const Tensor u = floor(random::uniform({2, size, 1}, -4, 4));
  const Tensor v = floor(random::uniform({2, 1, size}, -4, 4));
  const Tensor expected = u * v * sum(v * swapaxes(u, 1, 2), {2}, true);
  const Tensor triangle =
      broadcast_to(invoke("_npi_tril", {ones({1, size, size})})[0], {2, size, size});
  for (int round = 0; round < 5; ++round) {
    if (relative_error(batch_dot(u * v, u * v), expected) != 0) throw Error("a product is wrong");
    if (relative_error(invoke("_linalg_potrf", invoke("_linalg_syrk", {triangle}))[0], triangle) !=
        0) {
      throw Error("a factor is wrong");
    }
  }
}

}  // namespace

int main() try {
  constexpr int own_openmp_threads = 3;
  auto* const set_openmp_threads = find_function<void(int)>("omp_set_num_threads");
  if (set_openmp_threads != nullptr) set_openmp_threads(own_openmp_threads);
  set_num_threads(4);
  multiply();
  if (set_openmp_threads != nullptr &&
      find_function<int()>("omp_get_max_threads")() != own_openmp_threads) {
    throw Error("the program's OpenMP setting has changed");
  }
  std::cout << find_function<int()>("openblas_get_parallel")() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
