// One call of PyTorch's, from its Weft request to its outputs and its future.
#ifndef WEFT_TORCH_CALL_H
#define WEFT_TORCH_CALL_H

#include <thread>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "buffers.h"
#include "communicator.h"
#include "errors.h"
#include "interpreter.h"

namespace weft_torch
{

using std::chrono::milliseconds;
using FuturePtr = c10::intrusive_ptr<c10::ivalue::Future>;

inline double seconds_of(milliseconds time)
{
    return std::chrono::duration<double>(time).count();
}

/**
 * The thread that waits for a call moves it and ends it. A call with a future, or one that the
 * program has dropped, is handed over to Weft, and ends on a thread of the group's Callbacks.
 */
class Call : public std::enable_shared_from_this<Call>
{
  public:
    explicit Call(Communicator::Owner owner);

    /**
     * Start the Weft calls that @p issue makes. It must not throw; their errors are thrown here.
     * A negative @p timeout is the group's, and 0 is none.
     */
    template <typename Issue> void submit(milliseconds timeout, Issue issue)
    {
        weft_group_start();
        if (timeout >= milliseconds::zero())
            weft_group_set_timeout(seconds_of(timeout));
        issue();
        check(weft_group_submit(&request_));
    }

    bool has_ended();

    /** Throws the call's error. After a @p timeout other than 0 it throws too, and the call goes
     * on. */
    void wait(milliseconds timeout);

    /** Leaves its error to whoever has its Work. */
    void wait_quietly();

    FuturePtr future();

    /** Let the call end with nobody waiting for it. */
    void hand_over();

    std::exception_ptr error();

    // What follows is set before the call is shared, and read again once it has ended.
    Buffers buffers;
    Tensors results;
    Lists result_lists; // if the outputs came as several lists, the future keeps them apart
    int source = -1;
    size_t received_bytes = 0;

    /** Of a send or a receive: its timeout, which starts only when somebody waits. */
    std::optional<milliseconds> timeout_once_awaited;

    /** Runs once the request has ended well, and submits another. It must not block. */
    std::function<void(Call &)> second_step;

    /** Runs once the last request has ended well, before the staged outputs are delivered. */
    std::function<void(Call &)> conclude;

    /** Runs on the thread that waits, if the call takes long or fails. */
    std::function<void()> on_trouble;

    /** They run at the end, and are told whether it was a good one. */
    c10::SmallVector<std::function<void(bool)>, 1> observers;

  private:
    enum class State {
        kIdle,
        kPolled,
        kHandedOver,
        kEnded
    };

    struct Handed {
        ExitGuard guard; // first, so that it outlasts the call's tensors
        std::shared_ptr<Call> call;
        bool has_two_steps;
        Callbacks::TurnHold turn; // of the callback that has asked for the future, if one has
    };

    bool is_message() const
    {
        return timeout_once_awaited.has_value();
    }

    bool poll(std::unique_lock<std::mutex> &lock, double seconds);
    bool goes_on_after(weft_status status, std::exception_ptr &error);
    void start_deadline();
    void notify_at_end(Handed *handed);
    void on_request_end(Handed *handed, weft_status status);
    void end(std::exception_ptr error);
    void complete_future();

    const std::shared_ptr<Communicator> communicator_;
    Communicator::Owner owner_; // while the request is this call's to collect
    weft_request *request_ = nullptr;

    std::mutex mutex_;
    std::condition_variable changed_;
    State state_ = State::kIdle;
    std::exception_ptr error_;
    FuturePtr future_;
    std::thread::id ending_thread_; // runs the future's callbacks, which may wait for this call
};

/** What the program holds of a call. With a @p title, the call shows in PyTorch's profiler. */
c10::intrusive_ptr<c10d::Work> make_work(std::shared_ptr<Call> call, int rank, c10d::OpType type,
                                         uint64_t sequence, const char *title, TensorList inputs);

} // namespace weft_torch

#endif
