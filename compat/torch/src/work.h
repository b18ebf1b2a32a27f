// A Weft request as PyTorch's Work. The thread that waits moves it; Weft's own does once there is a
// future.
#ifndef WEFT_TORCH_WORK_H
#define WEFT_TORCH_WORK_H

#include <ATen/record_function.h>

#include "tensors.h"

namespace weft_torch
{

using std::chrono::milliseconds;

/** What must outlive a request, even if the application drops its Work. */
struct Call {
    std::shared_ptr<weft_comm> comm;
    Buffers buffers;
    Lists lists; // if the outputs came as several, the future keeps them apart, as Gloo's does
    std::vector<c10::intrusive_ptr<c10d::Work>> earlier; // that must be delivered first
    weft_request *request = nullptr;
    int source = -1;

    std::exception_ptr end(weft_status status)
    {
        try {
            check(status);
            for (auto &work : earlier)
                work->wait();
            buffers.deliver();
            return nullptr;
        } catch (...) {
            return std::current_exception();
        }
    }
};

class Work final : public c10d::Work
{
  public:
    Work(std::unique_ptr<Call> call, int rank, c10d::OpType type, const char *title,
         milliseconds timeout, uint64_t sequence)
        : c10d::Work(rank, type, title,
                     at::hasCallbacks()
                         ? std::optional(call->buffers.inputs.empty() ? call->buffers.results
                                                                      : call->buffers.inputs)
                         : std::nullopt),
          lists_(std::move(call->lists)), call_(std::move(call)), timeout_(timeout),
          sequence_(sequence)
    {
    }

    ~Work() override
    {
        if (Call *call = call_.release())
            weft_request_notify(
                &call->request,
                [](void *dropped, weft_status status) {
                    std::unique_ptr<Call>(static_cast<Call *>(dropped))->end(status);
                },
                call);
    }

    bool isCompleted() override
    {
        std::unique_lock turn(turn_, std::try_to_lock);
        if (turn && is_ours_)
            end_unless_running(weft_request_test(&call_->request));
        return c10d::Work::isCompleted();
    }

    bool wait(milliseconds timeout = kNoTimeout) override
    {
        timeout = timeout > kNoTimeout ? timeout : std::max(timeout_, kNoTimeout);
        std::unique_lock turn(turn_);
        if (is_ours_) {
            double seconds =
                timeout > kNoTimeout ? std::chrono::duration<double>(timeout).count() : INFINITY;
            weft_status status = weft_request_wait_for(&call_->request, seconds);
            end_unless_running(status);
            if (status == WEFT_IN_PROGRESS)
                C10_THROW_ERROR(DistBackendError,
                                c10::str("weft: timed out after ", timeout.count(),
                                         " ms: ", weft_get_last_error(nullptr)));
        }
        turn.unlock();
        return c10d::Work::wait(timeout);
    }

    c10::intrusive_ptr<c10::ivalue::Future> getFuture() override
    {
        std::unique_lock turn(turn_);
        if (future_)
            return future_;
        // A callback that waits for this future would hold up the thread that completes it.
        if (is_ours_ && is_in_callback)
            end_unless_running(weft_request_wait(&call_->request));
        future_ = c10::make_intrusive<c10::ivalue::Future>(
            lists_.size() > 1 ? c10::ListType::create(c10::ListType::ofTensors())
                              : c10::ListType::ofTensors());
        if (std::exchange(is_ours_, false))
            weft_request_notify(&call_->request, on_end,
                                c10::intrusive_ptr<Work>::reclaim_copy(this).release());
        else
            complete_future();
        return future_;
    }

    Tensors result() override
    {
        TORCH_CHECK(isCompleted(), "weft: wait() before asking for the result");
        return results_;
    }

    int sourceRank() const override
    {
        return source_;
    }
    uint64_t getSequencenumber() const
    {
        return sequence_;
    }

  private:
    static inline thread_local bool is_in_callback = false;

    void end_unless_running(weft_status status)
    {
        if (status == WEFT_IN_PROGRESS)
            return;
        is_ours_ = false;
        end(status);
    }

    void end(weft_status status)
    {
        std::unique_ptr<Call> call = std::move(call_);
        std::exception_ptr error = call->end(status);
        results_ = std::move(call->buffers.results);
        source_ = call->source;
        finish(error);
    }

    void complete_future()
    {
        if (exception())
            future_->setError(exception());
        else if (lists_.size() > 1)
            future_->markCompleted(lists_);
        else
            future_->markCompleted(results_);
    }

    static void on_end(void *held, weft_status status)
    {
        auto self = c10::intrusive_ptr<Work>::reclaim(static_cast<Work *>(held));
        bool was_in_callback = std::exchange(is_in_callback, true);

        self->end(status);
        self->complete_future();
        is_in_callback = was_in_callback;
    }

    std::mutex turn_;     // one thread at a time may use a request
    bool is_ours_ = true; // the request has neither ended nor been given up for a callback
    const Lists lists_;
    std::unique_ptr<Call> call_;
    const milliseconds timeout_;
    const uint64_t sequence_;
    Tensors results_;
    int source_ = -1;
    c10::intrusive_ptr<c10::ivalue::Future> future_;
};

} // namespace weft_torch

#endif
