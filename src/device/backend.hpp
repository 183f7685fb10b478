#pragma once

#include "device/queue.hpp"
#include "engine/backend.hpp"

namespace optx::detail::device {

/// The back end that queues passes on a device.
std::unique_ptr<Backend> make_queued_backend(Queue& queue);

}  // namespace optx::detail::device
