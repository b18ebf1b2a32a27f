/*
 * The sum of sparse tensors. Ranks gather how many entries each has, then exchange the entries, and
 * each adds them up in the order of the ranks. The exchange starts whenever the first step ends, by
 * when the program may have made other collectives. So it is made of tagged messages.
 */
#include <c10/util/hash.h>

#include "backend.h"

namespace weft_torch
{
namespace
{

struct Header {
    int64_t entries;
    uint64_t form; // a hash of the type and the dimensions
};

struct SparseSum {
    weft_comm *comm;
    int rank;
    uint64_t tag; // of the indices; the values have the next
    milliseconds timeout;
    Tensors targets;
    at::Tensor own;
    std::vector<Header> headers;
    at::Tensor indices, values; // all ranks', with a row for each entry

    void exchange(Call &call);
    void exchange_rows(const at::Tensor &rows, uint64_t rows_tag) const;
    void conclude(Call &call) const;
};

at::Tensor coalesced_sum(TensorList tensors)
{
    at::NoGradGuard unrecorded;
    at::Tensor sum = tensors[0].detach().cpu();

    for (const auto &each : tensors.slice(1))
        sum = sum + each.cpu();
    return sum.coalesce();
}

void SparseSum::exchange(Call &call)
{
    int64_t total = 0, own_start = 0;

    for (int peer = 0; peer < static_cast<int>(headers.size()); peer++) {
        WEFT_REQUIRE(headers[peer].form == headers[rank].form, "the sparse tensors of ranks ", rank,
                     " and ", peer, " differ in their type or dimensions");
        if (peer == rank)
            own_start = total;
        total += headers[peer].entries;
    }
    std::vector<int64_t> shape = own._values().sizes().vec();
    shape[0] = total;
    indices = at::empty({ total, own.sparse_dim() }, at::kLong);
    values = at::empty(shape, own.scalar_type());
    indices.narrow(0, own_start, own._nnz()).copy_(own._indices().t());
    values.narrow(0, own_start, own._nnz()).copy_(own._values());
    call.submit(timeout, [&] {
        exchange_rows(indices, tag);
        exchange_rows(values, tag + 1);
    });
}

void SparseSum::exchange_rows(const at::Tensor &rows, uint64_t rows_tag) const
{
    std::vector<int64_t> entries;

    for (const Header &each : headers)
        entries.push_back(each.entries);
    int nranks = static_cast<int>(entries.size());
    Blocks blocks(rows, entries, nranks, 1);
    for (int distance = 1; distance < nranks; distance++) {
        int peer = (rank + distance) % nranks;
        if (blocks.counts[peer])
            weft_recv_tagged(blocks.base + blocks.displs[peer], blocks.counts[peer], WEFT_UINT8,
                             peer, rows_tag, nullptr, comm);
        if (blocks.counts[rank])
            weft_send_tagged(blocks.base + blocks.displs[rank], blocks.counts[rank], WEFT_UINT8,
                             peer, rows_tag, comm);
    }
}

void SparseSum::conclude(Call &call) const
{
    at::Tensor sum =
        at::_sparse_coo_tensor_unsafe(indices.t().contiguous(), values, own.sizes(), own.options())
            .coalesce();

    for (const auto &each : targets)
        call.buffers.copy_later(each, sum);
}

} // namespace

WorkPtr Backend::allreduce_sparse(Tensors &tensors, const c10d::AllreduceOptions &options)
{
    c10d::assertNonEmpty(refuse, tensors);
    if (!tensors[0].is_sparse())
        return allreduce(tensors, options);
    WEFT_REQUIRE(options.reduceOp.op_ == c10d::ReduceOp::SUM,
                 "unsupported reduction operation: sparse tensors take only SUM");
    auto call = begin();
    auto sum = std::make_shared<SparseSum>(SparseSum{ .comm = comm(),
                                                      .rank = rank_,
                                                      .tag = kSparseTags | sparse_calls_++ << 1,
                                                      .timeout = options.timeout,
                                                      .targets = tensors,
                                                      .own = coalesced_sum(tensors),
                                                      .headers = std::vector<Header>(size_) });
    const at::Tensor &own = sum->own;
    Header *headers = sum->headers.data();

    headers[rank_] = { .entries = own._nnz(),
                       .form =
                           c10::get_hash(own.scalar_type(), own.sparse_dim(), own.sizes().vec()) };
    call->results = tensors;
    call->second_step = [sum](Call &same) { sum->exchange(same); };
    call->conclude = [sum](Call &same) { sum->conclude(same); };
    WorkPtr work = submit(
        call, { WEFT_OPERATION(_ALLREDUCE_SPARSE, "sparse_all_reduce"), tensors, tensors, options },
        [&] {
            weft_all_gather(headers + rank_, headers, sizeof(Header), WEFT_UINT8, comm(), nullptr);
        });
    call->hand_over(); // the peers need its second step, whether or not this rank waits
    return work;
}

} // namespace weft_torch
