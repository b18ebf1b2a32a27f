// Tensors as the memory that Weft reads and writes. Only those that it cannot use as they lie are
// copied.
#ifndef WEFT_TORCH_TENSORS_H
#define WEFT_TORCH_TENSORS_H

#include <c10/core/InferenceMode.h>

#include "backend.h"

namespace weft_torch
{

using Tensors = std::vector<at::Tensor>;
using Lists = std::vector<Tensors>;

struct Reduction {
    weft_datatype type;
    weft_red_op op;
    at::ScalarType worked_in; // wider than the tensor's where Weft lacks that type

    size_t count(const at::Tensor &tensor) const
    {
        return tensor.nbytes() / weft_type_size(type);
    }
};

inline weft_red_op operator_of(const c10d::ReduceOp &op, bool on_bools)
{
    switch (op) {
    case c10d::ReduceOp::SUM:
        return on_bools ? WEFT_LOR : WEFT_SUM;
    case c10d::ReduceOp::PRODUCT:
        return on_bools ? WEFT_LAND : WEFT_PROD;
    case c10d::ReduceOp::AVG:
        TORCH_CHECK_TYPE(!on_bools, "weft: cannot average bools");
        return WEFT_AVG;
    case c10d::ReduceOp::MIN:
        return WEFT_MIN;
    case c10d::ReduceOp::MAX:
        return WEFT_MAX;
    case c10d::ReduceOp::BAND:
        return WEFT_BAND;
    case c10d::ReduceOp::BOR:
        return WEFT_BOR;
    case c10d::ReduceOp::BXOR:
        return WEFT_BXOR;
    default:
        C10_THROW_ERROR(ValueError,
                        "weft: PREMUL_SUM is not supported; scale the tensor, and use SUM");
    }
}

inline Reduction reduction_of(const at::Tensor &tensor, const c10d::ReduceOp &reduce_op)
{
    at::ScalarType given = tensor.scalar_type();
    weft_red_op op = operator_of(reduce_op, given == at::kBool);

    TORCH_CHECK_VALUE(!tensor.is_complex() || op == WEFT_SUM || op == WEFT_AVG,
                      "weft: complex tensors take only SUM and AVG");
    switch (c10::toRealValueType(given)) {
    case at::kFloat:
        return { WEFT_FLOAT32, op, given };
    case at::kDouble:
        return { WEFT_FLOAT64, op, given };
    case at::kHalf:
        return { WEFT_FLOAT16, op, given };
    case at::kBFloat16:
        return { WEFT_BFLOAT16, op, given };
    case at::kFloat8_e4m3fn:
        return { WEFT_FLOAT8_E4M3, op, given };
    case at::kFloat8_e5m2:
        return { WEFT_FLOAT8_E5M2, op, given };
    case at::kChar:
        return { WEFT_INT8, op, given };
    case at::kBool:
    case at::kByte:
        return { WEFT_UINT8, op, given };
    case at::kShort:
    case at::kUInt16:
    case at::kInt:
        return { WEFT_INT32, op, at::kInt };
    case at::kUInt32:
        return { WEFT_UINT32, op, given };
    case at::kLong:
        return { WEFT_INT64, op, given };
    case at::kUInt64:
        return { WEFT_UINT64, op, given };
    default:
        C10_THROW_ERROR(TypeError, c10::str("weft: cannot reduce ", given, "; convert it first"));
    }
}

/** Of a rank that passes several tensors, as it would for several devices. */
inline at::Tensor fold(const Tensors &tensors, weft_red_op op)
{
    at::Tensor result = tensors[0].detach().clone();

    for (const auto &each : c10::ArrayRef(tensors).slice(1)) {
        TORCH_CHECK_VALUE(each.is_same_size(result), "weft: the tensors differ in size");
        if (op == WEFT_SUM || op == WEFT_AVG || op == WEFT_LOR)
            result.add_(each.detach());
        else if (op == WEFT_PROD || op == WEFT_LAND)
            result.mul_(each.detach());
        else if (op == WEFT_MIN || op == WEFT_MAX)
            result = (op == WEFT_MIN ? at::minimum : at::maximum)(result, each.detach());
        else
            result = op == WEFT_BAND  ? result & each
                     : op == WEFT_BOR ? result | each
                                      : result ^ each;
    }
    return op == WEFT_AVG ? result.div_(static_cast<int64_t>(tensors.size())) : result;
}

inline char *data_of(const at::Tensor &tensor)
{
    return static_cast<char *>(tensor.data_ptr());
}

inline bool overlap(const at::Tensor &a, const at::Tensor &b)
{
    return data_of(a) < data_of(b) + b.nbytes() && data_of(b) < data_of(a) + a.nbytes();
}

/**
 * One block per rank, in elements of `unit` bytes from the lowest. Separate tensors need no copy.
 */
struct Blocks {
    char *base = nullptr;
    std::vector<size_t> counts, displs;

    Blocks() = default;

    explicit Blocks(const Tensors &tensors, size_t unit = 1)
    {
        for (const auto &tensor : tensors)
            if (tensor.numel() && (!base || data_of(tensor) < base))
                base = data_of(tensor);
        for (const auto &tensor : tensors) {
            counts.push_back(tensor.nbytes() / unit);
            displs.push_back(tensor.numel() ? (data_of(tensor) - base) / unit : 0);
        }
    }

    /** In bytes, of so many rows each, or of equal shares if there are no @p rows. */
    Blocks(const at::Tensor &tensor, const std::vector<int64_t> &rows, int nranks)
        : base(data_of(tensor))
    {
        size_t row_bytes = tensor.size(0) ? tensor.nbytes() / tensor.size(0) : 0;

        for (int rank = 0; rank < nranks; rank++) {
            displs.push_back(rank ? displs.back() + counts.back() : 0);
            counts.push_back(rows.empty() ? tensor.nbytes() / nranks : rows[rank] * row_bytes);
        }
    }
};

/** What a call must keep until it has ended, and copy afterwards. Give it the outputs first. */
struct Buffers {
    Tensors results, outputs, inputs;
    std::vector<std::pair<at::Tensor, at::Tensor>> copies; // to and from

    static at::Tensor dense(const at::Tensor &tensor, at::ScalarType type, bool is_read)
    {
        TORCH_CHECK_VALUE(tensor.is_cpu() && tensor.layout() == at::kStrided,
                          "weft: this backend takes dense CPU tensors, not ", tensor.toString(),
                          " on ", tensor.device());
        if (tensor.is_contiguous() && tensor.scalar_type() == type && !tensor.is_conj() &&
            !tensor.is_neg())
            return tensor;
        at::Tensor copy = at::empty(tensor.sizes(), tensor.options().dtype(type));
        return is_read ? copy.copy_(tensor.detach()) : copy;
    }

    at::Tensor output(const at::Tensor &tensor, at::ScalarType type, bool is_read = false)
    {
        at::Tensor ready = dense(tensor, type, is_read);

        if (is_read && overlaps(ready))
            ready = ready.detach().clone();
        if (!ready.is_same(tensor))
            copies.emplace_back(tensor, ready);
        results.push_back(tensor);
        outputs.push_back(ready);
        return ready;
    }

    /**
     * If there are several @p tensors, they are the results, and each gets a copy of the output.
     */
    void repeat(const at::Tensor &output, const Tensors &tensors)
    {
        if (tensors.size() == 1)
            return;
        results = tensors;
        for (const auto &each : tensors) {
            TORCH_CHECK_VALUE(each.is_same_size(output) &&
                                  each.scalar_type() == tensors[0].scalar_type(),
                              "weft: the tensors differ in size or type");
            copies.emplace_back(each, output);
        }
    }

    ptrdiff_t overlaps(const at::Tensor &tensor) const
    {
        return std::count_if(outputs.begin(), outputs.end(),
                             [&](auto &each) { return overlap(tensor, each); });
    }

    /** It is copied if it overlaps an output, unless it starts at @p in_place. */
    at::Tensor input(const at::Tensor &tensor, at::ScalarType type, const char *in_place = nullptr)
    {
        at::Tensor ready = dense(tensor, type, true);

        inputs.push_back(overlaps(ready) > (data_of(ready) == in_place) ? ready.detach().clone()
                                                                        : ready);
        return inputs.back();
    }

    void deliver()
    {
        c10::InferenceMode any_tensor_may_be_written;
        for (auto &[to, from] : copies)
            to.copy_(from);
    }
};

} // namespace weft_torch

#endif
