#include "buffers.h"

#include <c10/core/StreamGuard.h>

#include "errors.h"

namespace weft_torch
{
namespace
{

// Staging must not show: autograd records no copy, and no tensor's version changes.
using Unrecorded = at::AutoDispatchBelowADInplaceOrView;

void require_dense(const at::Tensor &tensor)
{
    WEFT_REQUIRE(tensor.layout() == at::kStrided, "unsupported layout ", tensor.layout(),
                 ": this call takes dense tensors");
}

bool is_usable(const at::Tensor &tensor, at::ScalarType type)
{
    require_dense(tensor);
    return tensor.is_cpu() && tensor.is_contiguous() && tensor.scalar_type() == type &&
           !tensor.is_conj() && !tensor.is_neg() && !tensor._is_zerotensor() &&
           reinterpret_cast<uintptr_t>(data_of(tensor)) % tensor.element_size() == 0;
}

at::Tensor stage(const at::Tensor &tensor, at::ScalarType type, bool is_read)
{
    Unrecorded guard;
    at::Tensor staged = at::empty(tensor.sizes(), at::device(at::kCPU).dtype(type));

    return is_read ? staged.copy_(tensor) : staged;
}

at::Tensor flat_like(TensorList tensors, at::ScalarType type)
{
    int64_t count = 0;

    for (const auto &each : tensors) {
        require_dense(each);
        count += each.numel();
    }
    return at::empty({ count }, at::device(at::kCPU).dtype(type));
}

Tensors parts_of(const at::Tensor &flat, TensorList like)
{
    Tensors parts;
    int64_t start = 0;

    for (const auto &each : like) {
        parts.push_back(flat.narrow(0, start, each.numel()).view(each.sizes()));
        start += each.numel();
    }
    return parts;
}

} // namespace

Blocks::Blocks(TensorList tensors, size_t unit)
{
    for (const auto &tensor : tensors)
        if (tensor.numel() && (!base || data_of(tensor) < base))
            base = data_of(tensor);
    counts.reserve(tensors.size());
    displs.reserve(tensors.size());
    for (const auto &tensor : tensors) {
        counts.push_back(tensor.nbytes() / unit);
        displs.push_back(tensor.numel() ? (data_of(tensor) - base) / unit : 0);
    }
}

Blocks::Blocks(const at::Tensor &whole, c10::IntArrayRef rows, int nranks, size_t unit)
    : base(data_of(whole)), counts(nranks, whole.nbytes() / unit / nranks), displs(nranks)
{
    if (!rows.empty() && whole.numel())
        for (int rank = 0; rank < nranks; rank++)
            counts[rank] = rows[rank] * (whole.nbytes() / unit / whole.size(0));
    for (int rank = 1; rank < nranks; rank++)
        displs[rank] = displs[rank - 1] + counts[rank - 1];
}

Buffers::Extent Buffers::extent_of(const at::Tensor &tensor)
{
    int64_t elements = tensor.numel();

    if (!elements || !tensor.is_cpu())
        return { nullptr, nullptr };
    if (!tensor.is_contiguous()) {
        elements = 1;
        for (int64_t dim = 0; dim < tensor.dim(); dim++)
            elements += (tensor.size(dim) - 1) * tensor.stride(dim);
    }
    return { data_of(tensor), data_of(tensor) + elements * tensor.element_size() };
}

size_t Buffers::count_overlaps(const at::Tensor &tensor) const
{
    Extent own = extent_of(tensor);

    return std::count_if(written_.begin(), written_.end(), [&](const Extent &other) {
        return own.start < other.end && other.start < own.end;
    });
}

const at::Tensor &Buffers::keep(at::Tensor tensor)
{
    kept_.push_back(std::move(tensor));
    return kept_.back();
}

at::Tensor Buffers::write(const at::Tensor &tensor, at::ScalarType type, bool is_read)
{
    bool is_direct = is_usable(tensor, type) && !count_overlaps(tensor);

    written_.push_back(extent_of(tensor));
    if (is_direct)
        return keep(tensor);
    at::Tensor staged = stage(tensor, type, is_read);
    copy_later(tensor, staged);
    return staged;
}

at::Tensor Buffers::output(const at::Tensor &tensor, Type type)
{
    return write(tensor, type.value_or(tensor.scalar_type()), false);
}

at::Tensor Buffers::update(const at::Tensor &tensor, Type type)
{
    return write(tensor, type.value_or(tensor.scalar_type()), true);
}

at::Tensor Buffers::input(const at::Tensor &tensor, Type type, const char *in_place)
{
    at::ScalarType wanted = type.value_or(tensor.scalar_type());

    if (is_usable(tensor, wanted) &&
        count_overlaps(tensor) <= (data_of(tensor) == in_place ? 1 : 0))
        return keep(tensor);
    return keep(stage(tensor, wanted, true));
}

at::Tensor Buffers::joined_output(TensorList tensors)
{
    at::Tensor flat = flat_like(tensors, tensors[0].scalar_type());

    split_later(tensors, flat);
    return flat;
}

at::Tensor Buffers::joined_input(TensorList tensors, at::ScalarType type)
{
    Unrecorded guard;
    at::Tensor flat = flat_like(tensors, type);
    Tensors parts = parts_of(flat, tensors);

    for (size_t i = 0; i < parts.size(); i++)
        parts[i].copy_(tensors[i]);
    return keep(flat);
}

void Buffers::copy_later(const at::Tensor &to, const at::Tensor &from)
{
    std::optional<c10::Stream> stream;

    if (!to.is_cpu())
        stream = c10::impl::VirtualGuardImpl(to.device().type()).getStream(to.device());
    copies_.push_back({ to, from, stream });
}

void Buffers::split_later(TensorList to, const at::Tensor &flat)
{
    Unrecorded guard;
    Tensors parts = parts_of(flat, to);

    for (size_t i = 0; i < parts.size(); i++)
        copy_later(to[i], parts[i]);
}

void Buffers::deliver() const
{
    for (const Copy &copy : copies_) {
        Unrecorded guard;
        c10::OptionalStreamGuard on_stream(copy.stream);
        copy.to.copy_(copy.from);
    }
}

} // namespace weft_torch
