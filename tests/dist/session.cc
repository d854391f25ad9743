// The session that all of a rank's tests share.
#include <parton/dist.h>

namespace {

const parton::dist::Session session;

}  // namespace
