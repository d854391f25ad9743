# A program's whole build, against an installed Parton. SOURCE names its file.
cmake_minimum_required(VERSION 3.16)
project(user CXX)

find_package(parton 0.1 REQUIRED OPTIONAL_COMPONENTS mpi)
add_executable(net ${SOURCE})
target_link_libraries(net PRIVATE parton::parton)

if(parton_mpi_FOUND)
  add_executable(ranks ../ranks.cc)
  target_link_libraries(ranks PRIVATE parton::mpi)
endif()
