// PyTorch's collectives on dense tensors. Those that only move data go as bytes, so they take any
// dtype. The Weft call rests only on what all ranks know, never on the form that one of them used.
#include "backend.h"
#include "reduction.h"

namespace weft_torch
{
namespace
{

using c10d::assertTypeAndSizesMatch;

void check_blocks(const at::Tensor &whole, const at::Tensor &block, int64_t blocks)
{
    WEFT_REQUIRE(whole.scalar_type() == block.scalar_type(),
                 "the tensors differ in type: ", whole.scalar_type(), " and ", block.scalar_type());
    WEFT_REQUIRE(whole.numel() == blocks * block.numel(), "a tensor has ", whole.numel(),
                 " elements where ", blocks * block.numel(), " are needed");
}

void check_pairs(size_t outputs, size_t inputs)
{
    WEFT_REQUIRE(inputs, "requires non-empty input tensor list");
    WEFT_REQUIRE(outputs == inputs, "there are ", outputs, " outputs for ", inputs, " inputs");
}

// The list that only the root of a gather or a scatter has.
TensorList list_of_root(const Lists &lists, bool is_root)
{
    WEFT_REQUIRE(lists.size() == is_root,
                 "the root passes one list of tensors and other ranks none, ",
                 "but this rank passes ", lists.size());
    return is_root ? lists[0] : TensorList();
}

void check_rows(const std::vector<int64_t> &rows, const at::Tensor &tensor, int nranks)
{
    c10d::checkSplitSizes(rows, tensor, nranks);
    for (int64_t each : rows)
        WEFT_REQUIRE(each >= 0, "a split size is ", each, "; none may be negative");
}

Blocks output_blocks(Buffers &buffers, TensorList list)
{
    Tensors ready;

    for (const auto &each : list)
        ready.push_back(buffers.output(each));
    return Blocks(ready, 1);
}

Tensors input_list(Buffers &buffers, TensorList list, Buffers::Type type = {})
{
    Tensors ready;

    for (const auto &each : list)
        ready.push_back(buffers.input(each, type));
    return ready;
}

void reduce_scatter_blocks(const Blocks &all, const at::Tensor &own, const Reduction &as,
                           bool is_even, weft_comm *comm)
{
    if (is_even)
        weft_reduce_scatter(all.base, data_of(own), as.count(own), as.type, as.op, comm, nullptr);
    else
        weft_reduce_scatterv(all.base, all.counts.data(), all.displs.data(), data_of(own), as.type,
                             as.op, comm, nullptr);
}

// A rank whose own blocks are even cannot know that all others' are, so it is always this call.
void all_to_all_blocks(const Blocks &out, const Blocks &in, weft_comm *comm)
{
    weft_all_to_allv(out.base, out.counts.data(), out.displs.data(), in.base, in.counts.data(),
                     in.displs.data(), WEFT_UINT8, comm, nullptr);
}

} // namespace

// A list has a tensor of one type for each rank, and this rank's is like @p own.
void Backend::check_list(TensorList list, const at::Tensor &own, bool is_even_in_gloo) const
{
    WEFT_REQUIRE(list.size() == static_cast<size_t>(size_), "a list has ", list.size(),
                 " tensors for ", size_, " ranks");
    if (is_even_in_gloo && is_gloo())
        assertTypeAndSizesMatch(refuse, list, own.options(), own.sizes());
    check_blocks(list[rank_], own, 1);
    for (const auto &each : list)
        WEFT_REQUIRE(each.scalar_type() == own.scalar_type(),
                     "the tensors of a list differ in type");
}

/*
 * Weft's even calls have better algorithms between hosts, but need their blocks end to end. Within
 * a host the uneven ones are as fast, and take a list's tensors where they lie.
 */
bool Backend::takes_even_call(TensorList blocks) const
{
    return identity_.spans_hosts &&
           std::all_of(blocks.begin(), blocks.end(),
                       [&](const auto &each) { return each.numel() == blocks[0].numel(); });
}

WorkPtr Backend::broadcast(Tensors &tensors, const c10d::BroadcastOptions &options)
{
    c10d::assertRootRank(refuse, options.rootRank, size_);
    c10d::assertRootTensor(refuse, options.rootTensor, static_cast<int64_t>(tensors.size()));
    assertTypeAndSizesMatch(refuse, tensors);
    auto call = begin();
    int root = static_cast<int>(options.rootRank);
    const at::Tensor &given = tensors[options.rootTensor];
    at::Tensor data = rank_ == root ? call->buffers.input(given) : call->buffers.output(given);

    call->results = tensors;
    for (const auto &each : tensors)
        if (&each != &given)
            call->buffers.copy_later(each, data);
    return submit(call, { WEFT_OPERATION(BROADCAST, "broadcast"), tensors, tensors, options }, [&] {
        weft_broadcast(data_of(data), data_of(data), data.nbytes(), WEFT_UINT8, root, comm(),
                       nullptr);
    });
}

WorkPtr Backend::allreduce(Tensors &tensors, const c10d::AllreduceOptions &options)
{
    c10d::assertNonEmpty(refuse, tensors);
    if (tensors.size() > 1) {
        c10d::assertLayoutMatch(refuse, tensors);
        assertTypeAndSizesMatch(refuse, tensors);
    }
    if (tensors[0].is_sparse())
        return allreduce_sparse(tensors, options);
    auto call = begin();
    Reduction as(tensors[0], options.reduceOp);
    at::Tensor data =
        call->buffers.update(tensors.size() > 1 ? as.fold(tensors) : tensors[0], as.worked_in);

    call->results = tensors;
    if (tensors.size() > 1)
        for (const auto &each : tensors)
            call->buffers.copy_later(each, data);
    return submit(call, { WEFT_OPERATION(ALLREDUCE, "all_reduce"), tensors, tensors, options },
                  [&] {
                      weft_all_reduce(data_of(data), data_of(data), as.count(data), as.type, as.op,
                                      comm(), nullptr);
                  });
}

// As with Gloo, neighbours of one type are reduced as one, so ranks may divide them differently.
WorkPtr Backend::allreduce_coalesced(Tensors &tensors,
                                     const c10d::AllreduceCoalescedOptions &options)
{
    c10d::assertNonEmpty(refuse, tensors);
    c10d::assertLayoutMatch(refuse, tensors);
    auto call = begin();
    std::vector<std::pair<at::Tensor, Reduction>> runs;

    for (TensorList rest = tensors; !rest.empty();) {
        size_t length = 1;
        while (length < rest.size() && rest[length].scalar_type() == rest[0].scalar_type())
            length++;
        WEFT_REQUIRE(length == rest.size() || !is_gloo(), "tensors must all have the same type");
        Reduction as(rest[0], options.reduceOp);
        TensorList run = rest.slice(0, length);
        if (tensors.size() == 1) {
            runs.emplace_back(call->buffers.update(run[0], as.worked_in), as);
        } else {
            runs.emplace_back(call->buffers.joined_input(run, as.worked_in), as);
            call->buffers.split_later(run, runs.back().first);
        }
        rest = rest.slice(length);
    }
    call->results = tensors;
    return submit(call,
                  { WEFT_OPERATION(ALLREDUCE_COALESCED, "all_reduce"), tensors, tensors, options },
                  [&] {
                      for (const auto &[data, as] : runs)
                          weft_all_reduce(data_of(data), data_of(data), as.count(data), as.type,
                                          as.op, comm(), nullptr);
                  });
}

WorkPtr Backend::reduce(Tensors &tensors, const c10d::ReduceOptions &options)
{
    c10d::assertRootRank(refuse, options.rootRank, size_);
    c10d::assertRootTensor(refuse, options.rootTensor, static_cast<int64_t>(tensors.size()));
    c10d::assertSingleElement(refuse, tensors);
    auto call = begin();
    int root = static_cast<int>(options.rootRank);
    Reduction as(tensors[0], options.reduceOp);
    at::Tensor data = rank_ == root ? call->buffers.update(tensors[0], as.worked_in)
                                    : call->buffers.input(tensors[0], as.worked_in);

    call->results = tensors;
    return submit(call, { WEFT_OPERATION(REDUCE, "reduce"), tensors, tensors, options }, [&] {
        weft_reduce(data_of(data), data_of(data), as.count(data), as.type, as.op, root, comm(),
                    nullptr);
    });
}

void Backend::all_gather_blocks(const at::Tensor &own, const Blocks &all, bool is_even) const
{
    if (is_even)
        weft_all_gather(data_of(own), all.base, own.nbytes(), WEFT_UINT8, comm(), nullptr);
    else
        weft_all_gatherv(data_of(own), all.base, all.counts.data(), all.displs.data(), WEFT_UINT8,
                         comm(), nullptr);
}

// @p by_input has tensors of @p as_given, in a list for each input. Further lists repeat the first.
WorkPtr Backend::all_gather_lists(const Lists &as_given, const Lists &by_input,
                                  const Tensors &inputs, CallOptions options)
{
    auto call = begin();
    Buffers &buffers = call->buffers;
    std::vector<Blocks> all;
    Tensors own;

    for (size_t i = 0; i < by_input.size(); i++) {
        check_list(by_input[i], inputs[i % inputs.size()], true);
        if (i >= inputs.size())
            for (int rank = 0; rank < size_; rank++)
                buffers.copy_later(by_input[i][rank], by_input[i % inputs.size()][rank]);
        else if (takes_even_call(by_input[i]))
            all.push_back(Blocks(buffers.joined_output(by_input[i]), {}, size_, 1));
        else
            all.push_back(output_blocks(buffers, by_input[i]));
    }
    for (size_t i = 0; i < inputs.size(); i++)
        own.push_back(buffers.input(inputs[i], {}, all[i].base + all[i].displs[rank_]));
    call->results = as_given[0];
    if (as_given.size() > 1)
        call->result_lists = as_given;
    return submit(call, { WEFT_OPERATION(ALLGATHER, "all_gather"), inputs, by_input[0], options },
                  [&] {
                      for (size_t i = 0; i < own.size(); i++)
                          all_gather_blocks(own[i], all[i], takes_even_call(by_input[i]));
                  });
}

// Each input has a list, and each list gets every input of rank 0, then of rank 1, and so on.
WorkPtr Backend::allgather(Lists &outputs, Tensors &inputs, const c10d::AllgatherOptions &options)
{
    size_t count = inputs.size();

    check_pairs(outputs.size(), count);
    if (count == 1)
        return all_gather_lists(outputs, outputs, inputs, options);
    assertTypeAndSizesMatch(refuse, inputs);
    Lists by_input(count * count);
    for (size_t list = 0; list < count; list++) {
        WEFT_REQUIRE(outputs[list].size() == count * size_, "a list has ", outputs[list].size(),
                     " tensors for ", size_, " ranks with ", count, " inputs each");
        for (size_t i = 0; i < outputs[list].size(); i++)
            by_input[list * count + i % count].push_back(outputs[list][i]);
    }
    return all_gather_lists(outputs, by_input, inputs, options);
}

// Here there is a list for each rank, with a tensor for each input.
WorkPtr Backend::allgather_coalesced(Lists &by_rank, Tensors &inputs,
                                     const c10d::AllgatherOptions &options)
{
    Lists by_input(inputs.size());

    WEFT_REQUIRE(!by_rank.empty(), "there is no output list");
    for (const Tensors &list : by_rank) {
        check_pairs(list.size(), inputs.size());
        for (size_t i = 0; i < list.size(); i++)
            by_input[i].push_back(list[i]);
    }
    return all_gather_lists(by_rank, by_input, inputs, options);
}

WorkPtr Backend::_allgather_base(at::Tensor &output, at::Tensor &input,
                                 const c10d::AllgatherOptions &options)
{
    Tensors outputs{ output }, inputs{ input };
    return allgather_into_tensor_coalesced(outputs, inputs, options);
}

WorkPtr Backend::allgather_into_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                                 const c10d::AllgatherOptions &options)
{
    auto call = begin();
    c10::SmallVector<Blocks, 1> all;
    c10::SmallVector<at::Tensor, 1> own;

    check_pairs(outputs.size(), inputs.size());
    for (size_t i = 0; i < inputs.size(); i++) {
        check_blocks(outputs[i], inputs[i], size_);
        all.push_back(Blocks(call->buffers.output(outputs[i]), {}, size_, 1));
    }
    for (size_t i = 0; i < inputs.size(); i++)
        own.push_back(call->buffers.input(inputs[i], {}, all[i].base + all[i].displs[rank_]));
    call->results = outputs;
    return submit(call, { WEFT_OPERATION(_ALLGATHER_BASE, "all_gather"), inputs, outputs, options },
                  [&] {
                      for (size_t i = 0; i < own.size(); i++)
                          all_gather_blocks(own[i], all[i], takes_even_call({}));
                  });
}

WorkPtr Backend::gather(Lists &outputs, Tensors &inputs, const c10d::GatherOptions &options)
{
    c10d::assertRootRank(refuse, options.rootRank, size_);
    c10d::assertSingleElementInput(refuse, inputs);
    auto call = begin();
    int root = static_cast<int>(options.rootRank);
    TensorList list = list_of_root(outputs, rank_ == root);

    if (rank_ == root)
        check_list(list, inputs[0], true);
    Blocks all = output_blocks(call->buffers, list);
    at::Tensor own = call->buffers.input(inputs[0]);
    call->results = list.vec();
    return submit(call, { WEFT_OPERATION(GATHER, "gather"), inputs, list, options }, [&] {
        weft_gatherv(data_of(own), own.nbytes(), all.base, all.counts.data(), all.displs.data(),
                     WEFT_UINT8, root, comm(), nullptr);
    });
}

WorkPtr Backend::gather_into_tensor(at::Tensor &output, at::Tensor &input,
                                    const c10d::GatherOptions &options)
{
    c10d::assertRootRank(refuse, options.rootRank, size_);
    auto call = begin();
    int root = static_cast<int>(options.rootRank);
    Blocks all;

    if (rank_ == root) {
        check_blocks(output, input, size_);
        all = Blocks(call->buffers.output(output), {}, size_, 1);
        call->results = { output };
    }
    at::Tensor own = call->buffers.input(input);
    return submit(call, { WEFT_OPERATION(GATHER, "gather"), input, call->results, options }, [&] {
        weft_gatherv(data_of(own), own.nbytes(), all.base, all.counts.data(), all.displs.data(),
                     WEFT_UINT8, root, comm(), nullptr);
    });
}

WorkPtr Backend::scatter(Tensors &outputs, Lists &inputs, const c10d::ScatterOptions &options)
{
    c10d::assertRootRank(refuse, options.rootRank, size_);
    c10d::assertSingleElementOutput(refuse, outputs);
    auto call = begin();
    int root = static_cast<int>(options.rootRank);
    TensorList list = list_of_root(inputs, rank_ == root);

    if (rank_ == root)
        check_list(list, outputs[0], true);
    at::Tensor own = call->buffers.output(outputs[0]);
    Blocks all(input_list(call->buffers, list), 1);
    call->results = outputs;
    return submit(call, { WEFT_OPERATION(SCATTER, "scatter"), list, outputs, options }, [&] {
        weft_scatterv(all.base, all.counts.data(), all.displs.data(), data_of(own), own.nbytes(),
                      WEFT_UINT8, root, comm(), nullptr);
    });
}

WorkPtr Backend::reduce_scatter(Tensors &outputs, Lists &inputs,
                                const c10d::ReduceScatterOptions &options)
{
    c10d::assertSingleElementOutput(refuse, outputs);
    check_pairs(outputs.size(), inputs.size());
    check_list(inputs[0], outputs[0], false);
    auto call = begin();
    Buffers &buffers = call->buffers;
    Reduction as(outputs[0], options.reduceOp);
    bool is_even = takes_even_call(inputs[0]);
    at::Tensor own = buffers.output(outputs[0], as.worked_in);
    Blocks all = is_even
                     ? Blocks(buffers.joined_input(inputs[0], as.worked_in), {}, size_, as.unit())
                     : Blocks(input_list(buffers, inputs[0], as.worked_in), as.unit());

    call->results = outputs;
    return submit(call,
                  { WEFT_OPERATION(REDUCE_SCATTER, "reduce_scatter"), inputs[0], outputs, options },
                  [&] { reduce_scatter_blocks(all, own, as, is_even, comm()); });
}

WorkPtr Backend::_reduce_scatter_base(at::Tensor &output, at::Tensor &input,
                                      const c10d::ReduceScatterOptions &options)
{
    Tensors outputs{ output }, inputs{ input };
    return reduce_scatter_tensor_coalesced(outputs, inputs, options);
}

WorkPtr Backend::reduce_scatter_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                                 const c10d::ReduceScatterOptions &options)
{
    auto call = begin();
    c10::SmallVector<Reduction, 1> as;
    c10::SmallVector<at::Tensor, 1> own;
    c10::SmallVector<Blocks, 1> all;

    check_pairs(outputs.size(), inputs.size());
    for (size_t i = 0; i < inputs.size(); i++) {
        check_blocks(inputs[i], outputs[i], size_);
        as.emplace_back(inputs[i], options.reduceOp);
        own.push_back(call->buffers.output(outputs[i], as[i].worked_in));
    }
    for (size_t i = 0; i < inputs.size(); i++) {
        const char *in_place = data_of(own[i]) - rank_ * own[i].nbytes();
        all.push_back(Blocks(call->buffers.input(inputs[i], as[i].worked_in, in_place), {}, size_,
                             as[i].unit()));
    }
    call->results = outputs;
    return submit(
        call, { WEFT_OPERATION(_REDUCE_SCATTER_BASE, "reduce_scatter"), inputs, outputs, options },
        [&] {
            for (size_t i = 0; i < own.size(); i++)
                reduce_scatter_blocks(all[i], own[i], as[i], takes_even_call({}), comm());
        });
}

WorkPtr Backend::alltoall_base(at::Tensor &output, at::Tensor &input,
                               std::vector<int64_t> &output_rows, std::vector<int64_t> &input_rows,
                               const c10d::AllToAllOptions &options)
{
    bool is_even = output_rows.empty() && input_rows.empty();

    TORCH_CHECK_VALUE(!is_gloo() || input.is_contiguous(input.suggest_memory_format()),
                      "Tensors must be contiguous");
    if (is_even) {
        WEFT_REQUIRE(input.numel() % size_ == 0, "a tensor of ", input.numel(),
                     " elements does not divide equally among ", size_, " ranks");
        check_blocks(output, input, 1);
    } else {
        check_rows(input_rows, input, size_);
        check_rows(output_rows, output, size_);
    }
    auto call = begin();
    Blocks in(call->buffers.output(output), output_rows, size_, 1);
    Blocks out(call->buffers.input(input, {}, is_even ? in.base : nullptr), input_rows, size_, 1);

    call->results = { output };
    return submit(call, { WEFT_OPERATION(ALLTOALL_BASE, "all_to_all"), input, output, options },
                  [&] { all_to_all_blocks(out, in, comm()); });
}

WorkPtr Backend::alltoall(Tensors &outputs, Tensors &inputs, const c10d::AllToAllOptions &options)
{
    WEFT_REQUIRE(inputs.size() == static_cast<size_t>(size_), "a list has ", inputs.size(),
                 " tensors for ", size_, " ranks");
    check_list(outputs, inputs[rank_], false);
    check_list(inputs, outputs[rank_], false);
    auto call = begin();
    Blocks in = output_blocks(call->buffers, outputs);
    Blocks out(input_list(call->buffers, inputs), 1);

    call->results = outputs;
    return submit(call, { WEFT_OPERATION(ALLTOALL, "all_to_all"), inputs, outputs, options },
                  [&] { all_to_all_blocks(out, in, comm()); });
}

// After a barrier, the earlier collectives have their outputs, whether or not they were waited for.
WorkPtr Backend::barrier(const c10d::BarrierOptions &options)
{
    auto call = begin();
    std::unique_lock lock(staged_mutex_);

    if (!staged_calls_.empty())
        call->conclude = [earlier = staged_calls_](Call &) {
            for (const auto &each : earlier)
                if (auto staged = each.lock())
                    staged->wait_quietly();
        };
    lock.unlock();
    return submit(call, { WEFT_OPERATION(BARRIER, "barrier"), {}, {}, options },
                  [&] { weft_barrier(comm(), nullptr); });
}

} // namespace weft_torch
