// Trying the aspects of one case on a backend.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "testing/comparison.h"
#include "testing/launch_checks.h"
#include "testing/programs.h"

namespace parton::testing {

/// A case, and what to try with it.
struct Exam {
  Case model;
  Accuracy accuracy = Accuracy::largest;
  bool trains = false;
  Program optimizer{};  ///< If it is set, only this program is tried.
};

struct Finding {
  Aspect aspect;
  std::string problem;
};

struct ExamResult {
  PartitionReport partition;
  bool rewritten = false;
  bool rounds_by_threads = false;
  std::map<Aspect, int> trials;
  std::optional<Finding> finding;  ///< The first failure, which ends the exam.
};

class Examiner {
 public:
  explicit Examiner(Step step) : step_(std::move(step)) {}

  ExamResult examine(const Exam& exam);

 private:
  void try_everything(const Exam& exam);
  void try_other_shapes(const Exam& exam);
  void try_program(Aspect aspect, const Program& program, const Exam& exam);
  void try_launch(const SeenLaunch& launch, Aspect seen_in);
  void attempt(Aspect aspect, FunctionRef<bool()> work);

  const Step step_;
  ExamResult result_;
  std::map<std::string, int> overlaps_passed_;  // By traits_of() a launch.
};

}  // namespace parton::testing
