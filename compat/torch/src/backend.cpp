// PyTorch's calls as Weft's. Those that only move data go as bytes, so they take any dtype.
#include <deque>

#include "work.h"

namespace weft_torch
{
namespace
{

using namespace c10d;
using WorkPtr = c10::intrusive_ptr<c10d::Work>;

template <typename Item> Item &only(std::vector<Item> &items)
{
    TORCH_CHECK_VALUE(items.size() == 1, "weft: a rank passes one tensor or list here, not ",
                      items.size());
    return items[0];
}

void check_blocks(const at::Tensor &whole, const at::Tensor &block, int64_t blocks)
{
    TORCH_CHECK_VALUE(whole.scalar_type() == block.scalar_type(),
                      "weft: the tensors differ in type: ", whole.scalar_type(), " and ",
                      block.scalar_type());
    TORCH_CHECK_VALUE(whole.numel() == blocks * block.numel(), "weft: a tensor has ", whole.numel(),
                      " elements where ", blocks * block.numel(), " are needed");
}

class Backend final : public c10d::Backend
{
  public:
    Backend(std::shared_ptr<weft_comm> comm, int rank, int size)
        : c10d::Backend(rank, size), owner_(std::move(comm)), comm_(owner_.get())
    {
        init();
    }

    const std::string getBackendName() const override
    {
        return "weft";
    }
    void setSequenceNumberForGroup() override
    {
    }
    uint64_t getSequenceNumberForGroup() override
    {
        return sequence_;
    }

    // Only later releases of PyTorch have these two to override.
    void abort()
    {
        weft_comm_revoke(comm_);
    }
    void setTimeout(milliseconds timeout)
    {
        check(weft_comm_set_timeout(comm_, std::chrono::duration<double>(timeout).count()));
    }

    WorkPtr broadcast(Tensors &tensors, const BroadcastOptions &options) override
    {
        TORCH_CHECK_VALUE(static_cast<size_t>(options.rootTensor) < tensors.size(),
                          "weft: there is no root tensor ", options.rootTensor);
        auto call = begin();
        const at::Tensor &given = tensors[options.rootTensor];
        at::Tensor data =
            call->buffers.output(given, given.scalar_type(), rank_ == options.rootRank);

        call->buffers.repeat(data, tensors);
        return submit(std::move(call), OpType::BROADCAST, "weft:broadcast", options.timeout, [&] {
            weft_broadcast(data_of(data), data_of(data), data.nbytes(), WEFT_UINT8,
                           root_of(options), comm_, nullptr);
        });
    }

    WorkPtr allreduce(Tensors &tensors, const AllreduceOptions &options) override
    {
        TORCH_CHECK_VALUE(!tensors.empty(), "weft: there is no tensor to reduce");
        auto call = begin();
        Reduction as = reduction_of(tensors[0], options.reduceOp);
        at::Tensor own = tensors.size() > 1 ? fold(tensors, as.op) : tensors[0];
        at::Tensor data = call->buffers.output(own, as.worked_in, true);

        call->buffers.repeat(data, tensors);
        return submit(std::move(call), OpType::ALLREDUCE, "weft:all_reduce", options.timeout, [&] {
            weft_all_reduce(data_of(data), data_of(data), as.count(data), as.type, as.op, comm_,
                            nullptr);
        });
    }

    WorkPtr allreduce_coalesced(Tensors &tensors, const AllreduceCoalescedOptions &options) override
    {
        auto call = begin();
        Tensors &dense = call->buffers.outputs;
        std::vector<Reduction> as;

        for (const auto &tensor : tensors) {
            as.push_back(reduction_of(tensor, options.reduceOp));
            call->buffers.output(tensor, as.back().worked_in, true);
        }
        return submit(
            std::move(call), OpType::ALLREDUCE_COALESCED, "weft:all_reduce", options.timeout, [&] {
                for (size_t i = 0; i < as.size(); i++)
                    weft_all_reduce(data_of(dense[i]), data_of(dense[i]), as[i].count(dense[i]),
                                    as[i].type, as[i].op, comm_, nullptr);
            });
    }

    WorkPtr reduce(Tensors &tensors, const ReduceOptions &options) override
    {
        auto call = begin();
        Reduction as = reduction_of(only(tensors), options.reduceOp);
        at::Tensor data = call->buffers.output(tensors[0], as.worked_in, true);

        return submit(std::move(call), OpType::REDUCE, "weft:reduce", options.timeout, [&] {
            weft_reduce(data_of(data), data_of(data), as.count(data), as.type, as.op,
                        root_of(options), comm_, nullptr);
        });
    }

    // Each input has a list, and each list gets every input of rank 0, then of rank 1, and so on.
    WorkPtr allgather(Lists &outputs, Tensors &inputs, const AllgatherOptions &options) override
    {
        size_t count = inputs.size();
        Lists by_input;
        Tensors repeated;

        TORCH_CHECK_VALUE(count, "weft: there is no tensor to gather");
        check_pairs(outputs.size(), count);
        if (count == 1)
            return all_gather_lists(outputs, outputs, inputs, options);
        for (const Tensors &list : outputs) {
            TORCH_CHECK_VALUE(list.size() == count * size_, "weft: a list has ", list.size(),
                              " tensors for ", size_, " ranks with ", count, " inputs each");
            by_input.resize(by_input.size() + count);
            for (size_t i = 0; i < list.size(); i++)
                by_input[repeated.size() + i % count].push_back(list[i]);
            repeated.insert(repeated.end(), inputs.begin(), inputs.end());
        }
        return all_gather_lists(outputs, by_input, repeated, options);
    }

    // Here there is a list for each rank, with a tensor for each input.
    WorkPtr allgather_coalesced(Lists &by_rank, Tensors &inputs,
                                const AllgatherOptions &options) override
    {
        Lists by_input(inputs.size());

        for (const Tensors &list : by_rank) {
            TORCH_CHECK_VALUE(list.size() == inputs.size(), "weft: an output list has ",
                              list.size(), " tensors for ", inputs.size(), " inputs");
            for (size_t i = 0; i < list.size(); i++)
                by_input[i].push_back(list[i]);
        }
        return all_gather_lists(by_rank, by_input, inputs, options);
    }

    WorkPtr _allgather_base(at::Tensor &output, at::Tensor &input,
                            const AllgatherOptions &options) override
    {
        Tensors outputs{ output }, inputs{ input };
        return allgather_into_tensor_coalesced(outputs, inputs, options);
    }

    WorkPtr allgather_into_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                            const AllgatherOptions &options) override
    {
        auto call = begin();
        Buffers &buffers = call->buffers;

        check_pairs(outputs.size(), inputs.size());
        for (size_t i = 0; i < inputs.size(); i++) {
            check_blocks(outputs[i], inputs[i], size_);
            char *all = data_of(buffers.output(outputs[i], inputs[i].scalar_type()));
            buffers.input(inputs[i], inputs[i].scalar_type(), all + rank_ * inputs[i].nbytes());
        }
        return submit(
            std::move(call), OpType::_ALLGATHER_BASE, "weft:all_gather", options.timeout, [&] {
                for (size_t i = 0; i < inputs.size(); i++)
                    weft_all_gather(data_of(buffers.inputs[i]), data_of(buffers.outputs[i]),
                                    inputs[i].nbytes(), WEFT_UINT8, comm_, nullptr);
            });
    }

    WorkPtr gather(Lists &outputs, Tensors &inputs, const GatherOptions &options) override
    {
        auto call = begin();
        bool is_root = rank_ == options.rootRank;
        Blocks all = is_root ? output_list(*call, only(outputs), only(inputs)) : Blocks();
        at::Tensor own = call->buffers.input(only(inputs), only(inputs).scalar_type());

        return submit(std::move(call), OpType::GATHER, "weft:gather", options.timeout, [&] {
            weft_gatherv(data_of(own), own.nbytes(), all.base, all.counts.data(), all.displs.data(),
                         WEFT_UINT8, root_of(options), comm_, nullptr);
        });
    }

    WorkPtr scatter(Tensors &outputs, Lists &inputs, const ScatterOptions &options) override
    {
        auto call = begin();
        at::Tensor own = call->buffers.output(only(outputs), only(outputs).scalar_type());
        Blocks all = rank_ == options.rootRank
                         ? input_list(*call, only(inputs), outputs[0], own.scalar_type(), 1)
                         : Blocks();

        return submit(std::move(call), OpType::SCATTER, "weft:scatter", options.timeout, [&] {
            weft_scatterv(all.base, all.counts.data(), all.displs.data(), data_of(own),
                          own.nbytes(), WEFT_UINT8, root_of(options), comm_, nullptr);
        });
    }

    WorkPtr reduce_scatter(Tensors &outputs, Lists &inputs,
                           const ReduceScatterOptions &options) override
    {
        auto call = begin();
        Reduction as = reduction_of(only(outputs), options.reduceOp);
        at::Tensor own = call->buffers.output(outputs[0], as.worked_in);
        Blocks all =
            input_list(*call, only(inputs), outputs[0], as.worked_in, weft_type_size(as.type));

        return submit(std::move(call), OpType::REDUCE_SCATTER, "weft:reduce_scatter",
                      options.timeout, [&] {
                          weft_reduce_scatterv(all.base, all.counts.data(), all.displs.data(),
                                               data_of(own), as.type, as.op, comm_, nullptr);
                      });
    }

    WorkPtr _reduce_scatter_base(at::Tensor &output, at::Tensor &input,
                                 const ReduceScatterOptions &options) override
    {
        Tensors outputs{ output }, inputs{ input };
        return reduce_scatter_tensor_coalesced(outputs, inputs, options);
    }

    WorkPtr reduce_scatter_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                            const ReduceScatterOptions &options) override
    {
        auto call = begin();
        Buffers &buffers = call->buffers;
        std::vector<Reduction> as;

        check_pairs(outputs.size(), inputs.size());
        for (size_t i = 0; i < inputs.size(); i++) {
            check_blocks(inputs[i], outputs[i], size_);
            as.push_back(reduction_of(inputs[i], options.reduceOp));
            at::Tensor own = buffers.output(outputs[i], as[i].worked_in);
            buffers.input(inputs[i], as[i].worked_in, data_of(own) - rank_ * own.nbytes());
        }
        return submit(std::move(call), OpType::_REDUCE_SCATTER_BASE, "weft:reduce_scatter",
                      options.timeout, [&] {
                          for (size_t i = 0; i < as.size(); i++)
                              weft_reduce_scatter(data_of(buffers.inputs[i]),
                                                  data_of(buffers.outputs[i]),
                                                  as[i].count(buffers.outputs[i]), as[i].type,
                                                  as[i].op, comm_, nullptr);
                      });
    }

    WorkPtr alltoall_base(at::Tensor &output, at::Tensor &input, std::vector<int64_t> &output_rows,
                          std::vector<int64_t> &input_rows, const AllToAllOptions &options) override
    {
        auto call = begin();
        bool is_even = output_rows.empty() && input_rows.empty();

        checkSplitSizes(input_rows, input, size_);
        checkSplitSizes(output_rows, output, size_);
        if (is_even)
            check_blocks(output, input, 1);
        at::Tensor recv = call->buffers.output(output, output.scalar_type());
        at::Tensor send =
            call->buffers.input(input, input.scalar_type(), is_even ? data_of(recv) : nullptr);
        Blocks out = is_even ? Blocks() : Blocks(send, input_rows, size_);
        Blocks in = is_even ? Blocks() : Blocks(recv, output_rows, size_);
        return submit(std::move(call), OpType::ALLTOALL_BASE, "weft:all_to_all", options.timeout,
                      [&] {
                          if (is_even)
                              weft_all_to_all(data_of(send), data_of(recv), send.nbytes() / size_,
                                              WEFT_UINT8, comm_, nullptr);
                          else
                              all_to_allv(out, in);
                      });
    }

    WorkPtr alltoall(Tensors &outputs, Tensors &inputs, const AllToAllOptions &options) override
    {
        auto call = begin();

        check_one_per_rank(inputs);
        Blocks in = output_list(*call, outputs, inputs[rank_]);
        Blocks out = input_list(*call, inputs, outputs[rank_], outputs[rank_].scalar_type(), 1);
        return submit(std::move(call), OpType::ALLTOALL, "weft:all_to_all", options.timeout,
                      [&] { all_to_allv(out, in); });
    }

    WorkPtr barrier(const BarrierOptions &options) override
    {
        auto call = begin();
        {
            std::lock_guard lock(mutex_);
            call->earlier.assign(undelivered_.begin(), undelivered_.end());
        }
        return submit(std::move(call), OpType::BARRIER, "weft:barrier", options.timeout,
                      [&] { weft_barrier(comm_, nullptr); });
    }

    // Every call that times out names the ranks that are behind.
    void monitoredBarrier(const BarrierOptions &options, bool) override
    {
        barrier(options)->wait();
    }

    WorkPtr send(Tensors &tensors, int peer, int tag) override
    {
        auto call = begin();
        at::Tensor data = call->buffers.input(only(tensors), only(tensors).scalar_type());

        return submit(std::move(call), OpType::SEND, "weft:send", kUnsetTimeout, [&] {
            weft_send_tagged(data_of(data), data.nbytes(), WEFT_UINT8, peer, tag, comm_);
        });
    }

    WorkPtr recv(Tensors &tensors, int peer, int tag) override
    {
        auto call = begin();
        at::Tensor data = call->buffers.output(only(tensors), only(tensors).scalar_type());
        int *source = &call->source;
        bool from_any = peer == WEFT_ANY_PEER;

        return submit(std::move(call), from_any ? OpType::RECVANYSOURCE : OpType::RECV,
                      from_any ? "weft:recvAnySource" : "weft:recv", kUnsetTimeout, [&] {
                          weft_recv_tagged(data_of(data), data.nbytes(), WEFT_UINT8, peer, tag,
                                           source, comm_);
                      });
    }

    WorkPtr recvAnysource(Tensors &tensors, int tag) override
    {
        return recv(tensors, WEFT_ANY_PEER, tag);
    }

  private:
    std::unique_ptr<Call> begin()
    {
        auto call = std::make_unique<Call>();
        call->comm = owner_;
        return call;
    }

    /**
     * @p issue makes Weft's calls and must not throw. The group's end returns any error of theirs.
     */
    template <typename Issue>
    WorkPtr submit(std::unique_ptr<Call> call, OpType type, const char *title, milliseconds timeout,
                   Issue issue)
    {
        bool is_collective = !isP2POp(type);
        bool has_copies = is_collective && !call->buffers.copies.empty();

        weft_group_start();
        issue();
        check(weft_group_submit(&call->request));
        auto work = c10::make_intrusive<Work>(std::move(call), rank_, type, title, timeout,
                                              sequence_ += is_collective);

        std::lock_guard lock(mutex_);
        while (!undelivered_.empty() && undelivered_.front()->isCompleted())
            undelivered_.pop_front();
        if (has_copies)
            undelivered_.push_back(work);
        return work;
    }

    template <typename Options> int root_of(const Options &options) const
    {
        return static_cast<int>(std::clamp<int64_t>(options.rootRank, INT_MIN, INT_MAX));
    }

    static void check_pairs(size_t outputs, size_t inputs)
    {
        TORCH_CHECK_VALUE(outputs == inputs, "weft: there are ", outputs, " outputs for ", inputs,
                          " inputs");
    }

    void check_one_per_rank(const Tensors &list) const
    {
        TORCH_CHECK_VALUE(list.size() == static_cast<size_t>(size_), "weft: a list has ",
                          list.size(), " tensors for ", size_, " ranks");
    }

    /** The entries of a list have one type, and this rank's is like @p own. */
    void check_list(const Tensors &list, const at::Tensor &own) const
    {
        check_one_per_rank(list);
        check_blocks(list[rank_], own, 1);
        for (const auto &each : list)
            TORCH_CHECK_VALUE(each.scalar_type() == own.scalar_type(),
                              "weft: the tensors of a list differ in type");
    }

    Blocks output_list(Call &call, const Tensors &list, const at::Tensor &own) const
    {
        Tensors dense;

        check_list(list, own);
        for (const auto &each : list)
            dense.push_back(call.buffers.output(each, each.scalar_type()));
        return Blocks(dense);
    }

    Blocks input_list(Call &call, const Tensors &list, const at::Tensor &own, at::ScalarType type,
                      size_t unit) const
    {
        Tensors dense;

        check_list(list, own);
        for (const auto &each : list)
            dense.push_back(call.buffers.input(each, type));
        return Blocks(dense, unit);
    }

    void all_to_allv(const Blocks &out, const Blocks &in) const
    {
        weft_all_to_allv(out.base, out.counts.data(), out.displs.data(), in.base, in.counts.data(),
                         in.displs.data(), WEFT_UINT8, comm_, nullptr);
    }

    /** @p outputs has the tensors of @p as_given, in a list for each input. */
    WorkPtr all_gather_lists(const Lists &as_given, const Lists &outputs, const Tensors &inputs,
                             const AllgatherOptions &options)
    {
        auto call = begin();
        Tensors &own = call->buffers.inputs;
        std::vector<Blocks> all;

        if (as_given.size() > 1)
            call->lists = as_given;
        check_pairs(outputs.size(), inputs.size());
        for (size_t i = 0; i < inputs.size(); i++) {
            all.push_back(output_list(*call, outputs[i], inputs[i]));
            call->buffers.input(inputs[i], inputs[i].scalar_type(),
                                all[i].base + all[i].displs[rank_]);
        }
        return submit(std::move(call), OpType::ALLGATHER, "weft:all_gather", options.timeout, [&] {
            for (size_t i = 0; i < all.size(); i++)
                weft_all_gatherv(data_of(own[i]), all[i].base, all[i].counts.data(),
                                 all[i].displs.data(), WEFT_UINT8, comm_, nullptr);
        });
    }

    const std::shared_ptr<weft_comm> owner_;
    weft_comm *const comm_;
    std::atomic<uint64_t> sequence_ = 0;
    std::mutex mutex_;
    std::deque<WorkPtr> undelivered_; // whose outputs a barrier must find copied, waited for or not
};

} // namespace

c10::intrusive_ptr<c10d::Backend> make_backend(std::shared_ptr<weft_comm> comm, int rank, int size)
{
    return c10::make_intrusive<Backend>(std::move(comm), rank, size);
}

} // namespace weft_torch
