// Starting and ending a job.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <iostream>

#include <parton/random.h>
#include <parton/ranks.h>
#include <parton/threads.h>

#include "base/error.h"
#include "dist/cores.h"
#include "dist/job.h"

namespace parton::dist {
namespace {

bool in_session = false;
bool job_has_failed = false;
Transport* session_transport = nullptr;  // No destructor runs for it at exit().

void set_training_stream(std::uint64_t stream) {
  random::State state = random::state();
  state.training_stream = stream;
  random::set_state(state);
}

void abort_job() {
  std::cout.flush();
  std::fflush(nullptr);
  Transport::abort();
}

// Not at once, since the program's own handler has yet to say what went wrong.
void end_job_at_exit(const std::string& reason) {
  std::cerr << fmt::format("parton: rank {} of {} ends the job: {}\n", rank(), size(), reason);
  job_has_failed = true;
  std::atexit(abort_job);
}

void leave_job(bool may_finalize) try {
  if (session_transport == nullptr || session_transport->is_finished()) return;
  agree("at the end of its dist::Session");
  session_transport->finish(may_finalize);
} catch (const std::exception& error) {
  end_job_at_exit(error.what());
}

// MPI_Finalize() would wait for ever for ranks that still expect this one.
void before_finalize() {
  if (!job_has_failed) leave_job(/*may_finalize=*/false);
  if (job_has_failed) abort_job();
}

}  // namespace

Transport* current_transport() {
  require(in_session, "there is no dist::Session; make one at the start of main()");
  return session_transport;
}

Session::Session() : exceptions_at_start_(std::uncaught_exceptions()) {
  require(!in_session, "there is a dist::Session already");
  if (is_launched()) {
    auto transport = std::make_unique<Transport>(before_finalize);
    set_num_threads(std::min(claim_cores(*transport), max_num_threads));
    session_transport = transport.release();
  }
  in_session = true;
  set_training_stream(rank());
  if (size() > 1) set_rank_sum([](const Tensor& own) { return allreduce(own); });
}

Session::~Session() {
  const bool is_connected = size() > 1 && !session_transport->is_finished();
  if (is_connected && std::uncaught_exceptions() > exceptions_at_start_) {
    end_job_at_exit("an exception was thrown");
  } else {
    leave_job(/*may_finalize=*/true);
  }
  set_rank_sum(nullptr);
  set_training_stream(0);
  in_session = false;
  delete std::exchange(session_transport, nullptr);
}

int rank() { return current_transport() ? current_transport()->in_job().rank : 0; }
int size() { return current_transport() ? current_transport()->in_job().size : 1; }
int local_rank() { return current_transport() ? current_transport()->on_host().rank : 0; }
int local_size() { return current_transport() ? current_transport()->on_host().size : 1; }

}  // namespace parton::dist
