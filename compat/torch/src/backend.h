// The c10d backend. The methods without `override` exist only in later releases of PyTorch.
#ifndef WEFT_TORCH_BACKEND_H
#define WEFT_TORCH_BACKEND_H

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/version.h>

#include "call.h"

namespace weft_torch
{

using WorkPtr = c10::intrusive_ptr<c10d::Work>;
using BackendPtr = c10::intrusive_ptr<c10d::Backend>;
using OptionsPtr = c10::intrusive_ptr<c10d::Backend::Options>;
using StorePtr = c10::intrusive_ptr<c10d::Store>;

struct Options : c10d::Backend::Options {
    Options(std::string backend, std::string settings, milliseconds timeout)
        : c10d::Backend::Options(std::move(backend), timeout), settings(std::move(settings))
    {
    }

    OptionsPtr clone() const
    {
        return c10::make_intrusive<Options>(backend, settings, timeout);
    }

    std::string settings; // the program's own, as JSON
};

/** What a group is, apart from its communicator. */
struct Identity {
    std::string backend; // "weft", or "gloo" where it stands in for that
    std::string settings;
    milliseconds timeout;
    std::vector<int64_t> global_ranks;
    int rank, size;
    bool spans_hosts;
};

/** A kind of call, with its title in profiles under each of the backend's names. */
struct Operation {
    c10d::OpType type;
    const char *as_weft, *as_gloo;
};

#define WEFT_OPERATION(type, name) (Operation{ c10d::OpType::type, "weft:" name, "gloo:" name })

/** What matters of the options that all collectives have. */
struct CallOptions {
    CallOptions() = default;

    template <typename Given> CallOptions(const Given &given) : timeout(given.timeout)
    {
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 8
        is_blocking = !given.asyncOp;
#endif
    }

    milliseconds timeout = c10d::kUnsetTimeout;
    bool is_blocking = false;
};

class Backend final : public c10d::Backend
{
  public:
    Backend(Communicator::Owner owner, Identity identity);

    weft_comm *comm() const
    {
        return owner_->comm;
    }

    const std::vector<int64_t> &global_ranks() const
    {
        return identity_.global_ranks;
    }

    // backend.cpp
    void set_global_ranks(const std::vector<int64_t> &ranks);
    const std::string getBackendName() const override;
    OptionsPtr getBackendOptions();
    void setTimeout(milliseconds timeout);
    void setSequenceNumberForGroup() override;
    uint64_t getSequenceNumberForGroup() override;
    void enableCollectivesTiming() override;
    bool supportsSplitting() const override;
    bool supportsShrinking() const;
    void abort();
    std::vector<int> failed_ranks() const;

    // module.cpp, since groups are made in Python
    BackendPtr split(const StorePtr &store, const std::vector<int> &ranks,
                     const OptionsPtr &options);
    BackendPtr merge(const StorePtr &store, const OptionsPtr &options, const int &rank,
                     const int &size);
    BackendPtr shrink(const std::vector<int64_t> &excluded, int flags, const OptionsPtr &options);

    // collectives.cpp
    WorkPtr broadcast(Tensors &tensors, const c10d::BroadcastOptions &options) override;
    WorkPtr allreduce(Tensors &tensors, const c10d::AllreduceOptions &options) override;
    WorkPtr allreduce_coalesced(Tensors &tensors,
                                const c10d::AllreduceCoalescedOptions &options) override;
    WorkPtr reduce(Tensors &tensors, const c10d::ReduceOptions &options) override;
    WorkPtr allgather(Lists &outputs, Tensors &inputs,
                      const c10d::AllgatherOptions &options) override;
    WorkPtr allgather_coalesced(Lists &by_rank, Tensors &inputs,
                                const c10d::AllgatherOptions &options) override;
    WorkPtr _allgather_base(at::Tensor &output, at::Tensor &input,
                            const c10d::AllgatherOptions &options) override;
    WorkPtr allgather_into_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                            const c10d::AllgatherOptions &options) override;
    WorkPtr gather(Lists &outputs, Tensors &inputs, const c10d::GatherOptions &options) override;
    WorkPtr gather_into_tensor(at::Tensor &output, at::Tensor &input,
                               const c10d::GatherOptions &options);
    WorkPtr scatter(Tensors &outputs, Lists &inputs, const c10d::ScatterOptions &options) override;
    WorkPtr reduce_scatter(Tensors &outputs, Lists &inputs,
                           const c10d::ReduceScatterOptions &options) override;
    WorkPtr _reduce_scatter_base(at::Tensor &output, at::Tensor &input,
                                 const c10d::ReduceScatterOptions &options) override;
    WorkPtr reduce_scatter_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                            const c10d::ReduceScatterOptions &options) override;
    WorkPtr alltoall_base(at::Tensor &output, at::Tensor &input, std::vector<int64_t> &output_rows,
                          std::vector<int64_t> &input_rows,
                          const c10d::AllToAllOptions &options) override;
    WorkPtr alltoall(Tensors &outputs, Tensors &inputs,
                     const c10d::AllToAllOptions &options) override;
    WorkPtr barrier(const c10d::BarrierOptions &options) override;

    // sparse.cpp
    WorkPtr allreduce_sparse(Tensors &tensors, const c10d::AllreduceOptions &options) override;

    // messages.cpp
    WorkPtr send(Tensors &tensors, int peer, int tag) override;
    WorkPtr recv(Tensors &tensors, int peer, int tag) override;
    WorkPtr recvAnysource(Tensors &tensors, int tag) override;
    void monitoredBarrier(const c10d::BarrierOptions &options, bool wait_all_ranks) override;

  private:
    /** A program's tags have 32 bits. These bits mark the backend's own. */
    static constexpr uint64_t kMonitoredBarrierTags = 1ULL << 63, kSparseTags = 1ULL << 62;

    /** What profiles and the flight recorder say of a call. */
    struct Description {
        Operation operation;
        TensorList inputs, outputs;
        CallOptions options;
    };

    /** Standing in for Gloo, it refuses what Gloo does, so that the program runs on both. */
    bool is_gloo() const
    {
        return identity_.backend == "gloo";
    }

    std::shared_ptr<Call> begin() const
    {
        return std::make_shared<Call>(owner_);
    }

    template <typename Issue>
    WorkPtr submit(const std::shared_ptr<Call> &call, const Description &description, Issue issue)
    {
        call->submit(description.options.timeout, issue);
        return track(call, description);
    }

    WorkPtr track(const std::shared_ptr<Call> &call, const Description &description);
    void record(Call &call, const Description &description, uint64_t sequence);
    void remember_for_barrier(const std::shared_ptr<Call> &call);

    void check_list(TensorList list, const at::Tensor &own, bool is_even_in_gloo) const;
    bool takes_even_call(TensorList blocks) const;
    void all_gather_blocks(const at::Tensor &own, const Blocks &all, bool is_even) const;
    WorkPtr all_gather_lists(const Lists &as_given, const Lists &by_input, const Tensors &inputs,
                             CallOptions options);

    std::shared_ptr<Call> start_send(const at::Tensor &tensor, int peer, uint64_t tag);
    std::shared_ptr<Call> start_recv(const at::Tensor &tensor, int peer, uint64_t tag);
    std::vector<int> find_absent_ranks(uint64_t tag, milliseconds timeout);

    const Communicator::Owner owner_;
    Identity identity_;
    const size_t recorder_group_;
    std::atomic<milliseconds> timeout_;
    std::atomic<uint64_t> calls_ = 0, collectives_ = 0, sparse_calls_ = 0, monitored_barriers_ = 0;

    std::mutex staged_mutex_;
    std::vector<std::weak_ptr<Call>> staged_calls_; // a barrier delivers their outputs
    size_t prune_staged_at_ = 0;
};

} // namespace weft_torch

#endif
