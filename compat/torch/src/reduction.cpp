#include "reduction.h"

#include "errors.h"

namespace weft_torch
{
namespace
{

weft_red_op operator_of(const c10d::ReduceOp &op, bool on_bools)
{
    switch (op) {
    case c10d::ReduceOp::SUM:
        return on_bools ? WEFT_LOR : WEFT_SUM;
    case c10d::ReduceOp::PRODUCT:
        return on_bools ? WEFT_LAND : WEFT_PROD;
    case c10d::ReduceOp::AVG:
        WEFT_REQUIRE(!on_bools, "cannot average bools");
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
        refuse("PREMUL_SUM is not supported; scale the tensor, and use SUM");
    }
}

at::ScalarType widened(at::ScalarType type)
{
    return type == at::kShort || type == at::kUInt16 ? at::kInt : type;
}

weft_datatype datatype_of(at::ScalarType type)
{
    switch (c10::toRealValueType(type)) {
    case at::kFloat:
        return WEFT_FLOAT32;
    case at::kDouble:
        return WEFT_FLOAT64;
    case at::kHalf:
        return WEFT_FLOAT16;
    case at::kBFloat16:
        return WEFT_BFLOAT16;
    case at::kFloat8_e4m3fn:
        return WEFT_FLOAT8_E4M3;
    case at::kFloat8_e5m2:
        return WEFT_FLOAT8_E5M2;
    case at::kChar:
        return WEFT_INT8;
    case at::kBool:
    case at::kByte:
        return WEFT_UINT8;
    case at::kInt:
        return WEFT_INT32;
    case at::kUInt32:
        return WEFT_UINT32;
    case at::kLong:
        return WEFT_INT64;
    case at::kUInt64:
        return WEFT_UINT64;
    default:
        refuse(c10::str("cannot reduce ", type, "; convert it first"));
    }
}

at::Tensor combine(weft_red_op op, const at::Tensor &a, const at::Tensor &b)
{
    switch (op) {
    case WEFT_PROD:
    case WEFT_LAND:
        return a * b;
    case WEFT_MIN:
        return at::minimum(a, b);
    case WEFT_MAX:
        return at::maximum(a, b);
    case WEFT_BAND:
        return a & b;
    case WEFT_BOR:
        return a | b;
    case WEFT_BXOR:
        return a ^ b;
    default:
        return a + b;
    }
}

} // namespace

Reduction::Reduction(const at::Tensor &tensor, const c10d::ReduceOp &reduce_op)
    : op(operator_of(reduce_op, tensor.scalar_type() == at::kBool)),
      worked_in(widened(tensor.scalar_type())), type(datatype_of(worked_in))
{
    WEFT_REQUIRE(!tensor.is_complex() || op == WEFT_SUM || op == WEFT_AVG,
                 "complex tensors take only SUM and AVG");
}

at::Tensor Reduction::fold(TensorList tensors) const
{
    at::NoGradGuard unrecorded;
    at::Tensor result = tensors[0].cpu();

    for (const auto &each : tensors.slice(1))
        result = combine(op, result, each.cpu());
    return op == WEFT_AVG ? result.div_(static_cast<int64_t>(tensors.size())) : result;
}

} // namespace weft_torch
