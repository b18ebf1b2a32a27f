// PyTorch's types and operators as Weft's.
#ifndef WEFT_TORCH_REDUCTION_H
#define WEFT_TORCH_REDUCTION_H

#include <torch/csrc/distributed/c10d/Types.hpp>
#include <weft/weft.h>

#include "buffers.h"

namespace weft_torch
{

struct Reduction {
    Reduction(const at::Tensor &tensor, const c10d::ReduceOp &op);

    size_t unit() const
    {
        return weft_type_size(type);
    }

    size_t count(const at::Tensor &tensor) const
    {
        return tensor.nbytes() / unit();
    }

    /** Reduce the tensors of a rank that passes several, as it would for several devices. */
    at::Tensor fold(TensorList tensors) const;

    weft_red_op op;
    at::ScalarType worked_in; // wider than the tensor's type where Weft lacks that
    weft_datatype type;
};

} // namespace weft_torch

#endif
