// Keeps Weft's threads out of a Python that is exiting. A thread that asks for the GIL then is
// ended in mid-function, which aborts the process. Freeing a tensor may ask for it.
#ifndef WEFT_TORCH_INTERPRETER_H
#define WEFT_TORCH_INTERPRETER_H

#include <functional>
#include <memory>

namespace weft_torch
{

/** Python does not exit while one of these exists. */
using ExitGuard = std::shared_ptr<void>;

/** Null once Python has begun to exit. */
ExitGuard delay_exit();

/** For Python's exit handler: wait until no guard is left, and give out no more. */
void begin_exit();

/** Never returns to a daemon thread once Python has gone. */
void stop_if_python_has_gone();

/** Run @p body with the GIL released, if this thread holds it. */
void without_gil(const std::function<void()> &body);

} // namespace weft_torch

#endif
