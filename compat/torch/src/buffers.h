// Tensors as the memory that Weft reads and writes. Only those that it cannot use as they lie are
// staged, that is, copied to or from a contiguous CPU tensor.
#ifndef WEFT_TORCH_BUFFERS_H
#define WEFT_TORCH_BUFFERS_H

#include <ATen/ATen.h>

namespace weft_torch
{

using Tensors = std::vector<at::Tensor>;
using Lists = std::vector<Tensors>;
using TensorList = c10::ArrayRef<at::Tensor>;

inline char *data_of(const at::Tensor &tensor)
{
    return static_cast<char *>(tensor.data_ptr());
}

/** One block per rank, as Weft's uneven calls take them. */
struct Blocks {
    char *base = nullptr;
    c10::SmallVector<size_t, 16> counts, displs;

    Blocks() = default;

    /** Separate contiguous tensors, whose addresses are multiples of @p unit bytes. */
    Blocks(TensorList tensors, size_t unit);

    /** So many @p rows of a contiguous tensor for each rank, or without any an equal share. */
    Blocks(const at::Tensor &whole, c10::IntArrayRef rows, int nranks, size_t unit);
};

/**
 * What a call must keep until it has ended, and copy afterwards. Give it the outputs first. Each
 * function returns what Weft is to use, which has the tensor's type unless another is given.
 */
class Buffers
{
  public:
    using Type = std::optional<at::ScalarType>;

    /** Where outputs overlap, the later one wins. */
    at::Tensor output(const at::Tensor &tensor, Type type = {});

    /** An output that starts with the tensor's values. */
    at::Tensor update(const at::Tensor &tensor, Type type = {});

    /** It is staged if it overlaps an output, unless that is because it starts at @p in_place. */
    at::Tensor input(const at::Tensor &tensor, Type type = {}, const char *in_place = nullptr);

    /** The tensors end to end, as one flat output. */
    at::Tensor joined_output(TensorList tensors);

    /** The tensors end to end, as one flat input. */
    at::Tensor joined_input(TensorList tensors, at::ScalarType type);

    /** Once the call has ended well, copy @p from into @p to. */
    void copy_later(const at::Tensor &to, const at::Tensor &from);

    /** The same, of consecutive parts of a flat tensor. */
    void split_later(TensorList to, const at::Tensor &flat);

    bool has_copies() const
    {
        return !copies_.empty();
    }

    void deliver() const;

    /** Let go of the tensors. */
    void release()
    {
        kept_.clear();
        copies_.clear();
    }

  private:
    struct Extent {
        const char *start, *end;
    };
    struct Copy {
        at::Tensor to, from;
        std::optional<c10::Stream> stream; // the caller's, if the tensor is on a GPU
    };

    static Extent extent_of(const at::Tensor &tensor);
    size_t count_overlaps(const at::Tensor &tensor) const;
    at::Tensor write(const at::Tensor &tensor, at::ScalarType type, bool is_read);
    const at::Tensor &keep(at::Tensor tensor);

    c10::SmallVector<at::Tensor, 2> kept_;
    c10::SmallVector<Extent, 2> written_;
    std::vector<Copy> copies_;
};

} // namespace weft_torch

#endif
