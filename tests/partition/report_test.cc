#include "support/support.h"

namespace parton::test {
namespace {

TEST_CASE("a report groups equal subgraphs and reasons, and says where they are", "[report]") {
  nn::HybridSequential net;
  for (int layer = 0; layer < 24; ++layer) net.add(nn::Dense(4, {.activation = "relu"}));
  net.initialize();
  const PartitionReport report = net.optimize_for(
      ones({1, 4}), {.backend = backend_claiming({"FullyConnected"})}, {{"exclude", "23"}});
  CHECK(report.subgraphs.size() == 23);
  CHECK(report.left_out.size() == 25);
  const std::string text = printed(report);
  CHECK(std::ranges::count(text, '\n') == 8);
  CHECK_THAT(text, says("23 x " + report.backend + "_{0,1,...,22}: ") &&
                       says("together, each with 3 inputs, 1 output\n"
                            "    starts at {0,1,...,22}.fullyconnected\n"
                            "    covers FullyConnected\n") &&
                       says("left out: {0,1,...,22}.activation (23 x Activation): the backend") &&
                       says("left out: 23.activation (Activation): excluded by '23'"));
}

TEST_CASE("a report keeps apart what differs, and counts the names that it omits", "[report]") {
  PartitionReport report{.backend = "b"};
  for (const char* kernel : {"fast", "slow", "fast"}) {
    const std::string number = std::to_string(report.subgraphs.size());
    report.subgraphs.push_back({"b_" + number, {{"e" + number, "exp", ""}}, 1, 1, 0.25, {kernel}});
  }
  for (const char* name : {"s1_c10", "a", "s2_c10", "b", "c", "d", "e"}) {
    report.left_out.push_back({name, "sin", "", "no"});
  }
  CHECK(printed(report) ==
        "backend 'b' claimed 3 of 10 nodes in 3 subgraphs: 75.0% of the arithmetic\n"
        "  2 x b_{0,2}: 50.0% together, each with 1 input, 1 output\n"
        "    starts at e{0,2}\n"
        "    covers exp\n"
        "    runs fast\n"
        "  b_1: 25.0%, 1 input, 1 output\n"
        "    covers exp\n"
        "    runs slow\n"
        "  left out: s{1,2}_c10, a, b, c and 2 more (7 x sin): no\n");
}

}  // namespace
}  // namespace parton::test
