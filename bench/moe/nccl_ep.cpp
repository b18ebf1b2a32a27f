// NCCL EP 0.1, with its rows in a window where it can use one. It gets its routing before the
// timing.
#include <cuda.h>
#include <dlfcn.h>
#include <list>
#include <nccl_ep.h>
#include <vector>

extern "C" {
#include "contender.h"
#include "gpu/timing.h"
}

#define NEED(call) need((call) == 0, #call)

// NCCL EP is written for a process a rank. Until its kernels are loaded it makes calls that wait
// for the whole GPU, which never end if another rank's kernel is waiting for this rank's. So there
// the ranks meet before and after each call that involves the others.
static thread_local bool keeps_in_step;

template <typename Function, typename... Arguments>
static auto in_step(Function *, const char *name, Arguments... arguments)
{
    static thread_local bool is_inside;
    bool meets = keeps_in_step && !is_inside;

    if (meets) {
        is_inside = true;
        meet_threads();
    }
    auto result = reinterpret_cast<Function *>(dlsym(RTLD_NEXT, name))(arguments...);
    if (meets) {
        meet_threads();
        is_inside = false;
    }
    return result;
}

#define IN_STEP(function, ...) in_step(function, #function, __VA_ARGS__)

ncclResult_t ncclAllGather(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream)
{
    return IN_STEP(ncclAllGather, from, to, count, type, comm, stream);
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    return IN_STEP(ncclAllReduce, from, to, count, type, op, comm, stream);
}

ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *buffer, size_t bytes,
                                    ncclWindow_t *window, int flags)
{
    return IN_STEP(ncclCommWindowRegister, comm, buffer, bytes, window, flags);
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned x, unsigned y, unsigned z, unsigned threads_x,
                        unsigned threads_y, unsigned threads_z, unsigned shared, CUstream stream,
                        void **arguments, void **extra)
{
    return IN_STEP(cuLaunchKernel, kernel, x, y, z, threads_x, threads_y, threads_z, shared, stream,
                   arguments, extra);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction kernel, void **arguments,
                          void **extra)
{
    return IN_STEP(cuLaunchKernelEx, config, kernel, arguments, extra);
}

namespace
{

struct State {
    ncclEpGroup_t group;
    ncclEpHandle_t handle;
    ncclEpLayoutInfo_t counts = NCCL_EP_LAYOUT_INFO_INIT;
    ncclEpDispatchInputs_t tokens = NCCL_EP_DISPATCH_INPUTS_INIT;
    ncclEpDispatchOutputs_t rows = NCCL_EP_DISPATCH_OUTPUTS_INIT;
    ncclEpCombineInputs_t results = NCCL_EP_COMBINE_INPUTS_INIT;
    ncclEpCombineOutputs_t sums = NCCL_EP_COMBINE_OUTPUTS_INIT;
    bool is_low_latency;
    ncclWindow_t window = nullptr;

    std::list<std::vector<size_t>> shapes;
    std::list<ncclEpTensor_t> tensors;
    std::vector<void *> allocations;

    ncclEpTensor_t *view(const void *data, ncclDataType_t type, std::vector<size_t> shape)
    {
        ncclEpTensor_t &tensor = tensors.emplace_back(NCCL_EP_TENSOR_INIT);

        tensor.ndim = shape.size();
        tensor.datatype = type;
        tensor.data = const_cast<void *>(data);
        tensor.sizes = shapes.emplace_back(shape).data();
        return &tensor;
    }

    static size_t bytes_of(ncclDataType_t type, const std::vector<size_t> &shape)
    {
        size_t bytes = type == ncclBfloat16 ? 2 : type == ncclInt64 ? 8 : 4;

        for (size_t length : shape)
            bytes *= length;
        return bytes;
    }

    ncclEpTensor_t *make(ncclDataType_t type, const std::vector<size_t> &shape)
    {
        NEED(ncclMemAlloc(&allocations.emplace_back(), bytes_of(type, shape)));
        return view(allocations.back(), type, shape);
    }

    // Low latency reads its results by address, and high throughput through the window.
    void make_rows_in_window(rank *self, const std::vector<size_t> &shape)
    {
        results.tokens = make(ncclBfloat16, shape);
        meet(self);
        NEED(ncclCommWindowRegister(static_cast<ncclComm_t>(self->nccl), results.tokens->data,
                                    bytes_of(ncclBfloat16, shape), &window,
                                    NCCL_WIN_COLL_SYMMETRIC));
        meet(self);
        rows.tokens = view(nullptr, ncclBfloat16, shape);
        rows.tokens->win_hdl = window;
        if (!is_low_latency)
            results.tokens = rows.tokens;
    }
};

State &state_of(rank *self)
{
    return *static_cast<State *>(self->state);
}

void open_as(rank *self, ncclEpLayout_t layout)
{
    const moe_trial &trial = self->trial;
    size_t count = trial.tokens, hidden = trial.config.hidden, top_k = trial.config.top_k;
    size_t ranks = trial.nranks, experts = trial.config.experts / ranks;
    State &state = *static_cast<State *>(self->state = new State);
    ncclEpGroupConfig_t config = NCCL_EP_GROUP_CONFIG_INIT;

    keeps_in_step = true;
    state.is_low_latency = layout != NCCL_EP_LAYOUT_FLAT;
    config.algorithm =
        state.is_low_latency ? NCCL_EP_ALGO_LOW_LATENCY : NCCL_EP_ALGO_HIGH_THROUGHPUT;
    config.num_experts = trial.config.experts;
    config.max_dispatch_tokens_per_rank = count;
    config.max_recv_tokens_per_rank = state.is_low_latency ? NCCL_EP_AUTO : ranks * count;
    config.max_token_bytes = 2 * hidden;
    config.max_num_sms = BLOCKS_OF_A_RANK;
    config.zero_copy = state.is_low_latency ? NCCL_EP_ZERO_COPY_AUTO : NCCL_EP_ZERO_COPY_ON;
    config.timeout_ns = 20'000'000'000;
    NEED(ncclEpCreateGroup(&state.group, static_cast<ncclComm_t>(self->nccl), &config));
    meet(self);

    ncclEpTensor_t *weights = state.view(trial.dispatch.weights, ncclFloat32, { count, top_k });
    state.tokens.tokens = state.view(trial.dispatch.tokens, ncclBfloat16, { count, hidden });
    state.sums.tokens = state.view(trial.combine.tokens, ncclBfloat16, { count, hidden });
    if (layout == NCCL_EP_LAYOUT_EXPERT_MAJOR) {
        state.rows.tokens = state.make(ncclBfloat16, { experts, ranks * count, hidden });
        state.results.tokens = state.rows.tokens;
        state.counts.expert_counters = state.make(ncclInt32, { experts });
        state.sums.topk_weights = weights;
    } else if (layout == NCCL_EP_LAYOUT_RANK_MAJOR) {
        state.make_rows_in_window(self, { ranks, count, hidden });
        state.tokens.topk_weights = weights;
        state.rows.topk_weights = state.make(ncclFloat32, { ranks, count, top_k });
        state.rows.topk_idx = state.make(ncclInt32, { ranks, count, top_k });
        state.counts.src_rank_counters = state.make(ncclInt32, { ranks });
    } else {
        state.make_rows_in_window(self, { ranks * count, hidden });
        state.tokens.topk_weights = weights;
        state.rows.topk_weights = state.make(ncclFloat32, { ranks * count, top_k });
        state.rows.topk_idx = state.make(ncclInt64, { ranks * count, top_k });
    }
    meet(self);
    NEED(ncclEpInitHandle(&state.handle, state.group, layout, nullptr, top_k, nullptr));
    meet(self);
    NEED(ncclEpUpdateHandle(state.handle,
                            state.view(trial.dispatch.ids, ncclInt64, { count, top_k }), nullptr,
                            static_cast<cudaStream_t>(self->stream)));
}

void dispatch(rank *self)
{
    State &state = state_of(self);

    NEED(ncclEpDispatch(state.handle, &state.tokens, &state.rows,
                        state.is_low_latency ? &state.counts : nullptr, nullptr,
                        static_cast<cudaStream_t>(self->stream)));
}

void combine(rank *self)
{
    State &state = state_of(self);

    NEED(ncclEpCombine(state.handle, &state.results, &state.sums, nullptr,
                       static_cast<cudaStream_t>(self->stream)));
    keeps_in_step = false;
}

void close_group(rank *self)
{
    State &state = state_of(self);

    keeps_in_step = true;
    NEED(ncclEpHandleDestroy(state.handle));
    meet(self);
    NEED(ncclEpGroupDestroy(state.group));
    meet(self);
    if (state.window)
        NEED(ncclCommWindowDeregister(static_cast<ncclComm_t>(self->nccl), state.window));
    meet(self);
    for (void *allocation : state.allocations)
        NEED(ncclMemFree(allocation));
    keeps_in_step = false;
    delete &state;
}

template <ncclEpLayout_t layout> constexpr contender in_layout(const char *name, factor of_tokens)
{
    return {
        name,     of_tokens, WEFT_MOE_BY_RANK, false, [](rank *self) { open_as(self, layout); },
        dispatch, combine,   close_group
    };
}

} // namespace

extern "C" const contender nccl_ep_contenders[] = {
    in_layout<NCCL_EP_LAYOUT_RANK_MAJOR>("ep_by_rank", ITS_RANKS),
    in_layout<NCCL_EP_LAYOUT_EXPERT_MAJOR>("ep_by_expert", ITS_WEIGHTS),
    in_layout<NCCL_EP_LAYOUT_FLAT>("ep_throughput", ITS_RANKS),
    {},
};
