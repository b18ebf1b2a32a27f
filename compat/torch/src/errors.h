// Every error is a DistBackendError, which is a RuntimeError as Gloo's are.
#ifndef WEFT_TORCH_ERRORS_H
#define WEFT_TORCH_ERRORS_H

#include <c10/util/Exception.h>
#include <weft/weft.h>

#define WEFT_REQUIRE(condition, ...)                                                               \
    TORCH_CHECK_WITH(DistBackendError, condition, "weft: ", __VA_ARGS__)

namespace weft_torch
{

[[noreturn]] inline void refuse(const std::string &cause)
{
    C10_THROW_ERROR(DistBackendError, "weft: " + cause);
}

/** Throws the text of this thread's last failed call. */
inline void check(weft_status status)
{
    if (status == WEFT_TIMEOUT)
        refuse(std::string(weft_get_last_error(nullptr)) +
               ", which in PyTorch is the timeout of the group or the call");
    if (status != WEFT_OK)
        refuse(weft_get_last_error(nullptr));
}

} // namespace weft_torch

#endif
