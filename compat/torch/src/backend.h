// What module.cpp needs of the backend. The two compile side by side, which halves the wait.
#ifndef WEFT_TORCH_BACKEND_H
#define WEFT_TORCH_BACKEND_H

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <weft/weft.h>

namespace weft_torch
{

/** Throws Weft's own text. */
inline void check(weft_status status)
{
    if (status != WEFT_OK)
        C10_THROW_ERROR(DistBackendError, std::string("weft: ") + weft_get_last_error(nullptr));
}

c10::intrusive_ptr<c10d::Backend> make_backend(std::shared_ptr<weft_comm> comm, int rank, int size);

} // namespace weft_torch

#endif
