// The least program that needs parton-mpi.
#include <iostream>

#include <parton/dist.h>

int main() {
  const parton::dist::Session session;
  std::cout << "rank " << parton::dist::rank() << " of " << parton::dist::size() << '\n';
}
