// Recognizing the Jinja templates that write ChatML.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace parton::data {

/// Returns the system message that the template gives a conversation without one, if it does.
/// Throws unless the template is known to write plain ChatML for messages without tools.
std::optional<std::string> recognize_chatml(std::string_view jinja);

}  // namespace parton::data
