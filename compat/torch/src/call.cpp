#include "call.h"

namespace weft_torch
{
namespace
{

constexpr double kPromptSeconds = 1e-3;

template <typename Body> std::exception_ptr error_of(Body body)
{
    try {
        body();
        return nullptr;
    } catch (const std::exception &) {
        return std::current_exception();
    }
}

[[noreturn]] void time_out(milliseconds timeout, const char *cause)
{
    refuse(c10::str("timed out after ", timeout.count(), " ms: ", cause));
}

class Work final : public c10d::Work
{
  public:
    Work(std::shared_ptr<Call> call, int rank, c10d::OpType type, uint64_t sequence,
         const char *title, TensorList inputs)
        : c10d::Work(rank, type, title, title ? std::optional(inputs.vec()) : std::nullopt),
          call_(std::move(call)), sequence_(sequence)
    {
        if (recordFunctionEndCallback_)
            call_->observers.push_back([end = recordFunctionEndCallback_](bool) { end(); });
    }

    ~Work() override
    {
        call_->hand_over();
    }

    bool isCompleted() override
    {
        return call_->has_ended();
    }

    bool isSuccess() const override
    {
        return !call_->error();
    }

    std::exception_ptr exception() const override
    {
        return call_->error();
    }

    bool wait(milliseconds timeout) override
    {
        call_->wait(timeout);
        synchronize();
        return true;
    }

    FuturePtr getFuture() override
    {
        return call_->future();
    }

    Tensors result() override
    {
        WEFT_REQUIRE(isCompleted(), "call wait() before asking for the result");
        return call_->results;
    }

    int sourceRank() const override
    {
        return call_->source;
    }

    uint64_t getSequencenumber() const override
    {
        return sequence_;
    }

  private:
    const std::shared_ptr<Call> call_;
    const uint64_t sequence_;
};

} // namespace

c10::intrusive_ptr<c10d::Work> make_work(std::shared_ptr<Call> call, int rank, c10d::OpType type,
                                         uint64_t sequence, const char *title, TensorList inputs)
{
    return c10::make_intrusive<Work>(std::move(call), rank, type, sequence, title, inputs);
}

Call::Call(Communicator::Owner owner)
    : communicator_(owner->shared_from_this()), owner_(std::move(owner))
{
}

// Move the idle call for at most so long, and tell whether it has ended. It lets go of the lock.
bool Call::poll(std::unique_lock<std::mutex> &lock, double seconds)
{
    std::exception_ptr error;
    weft_status status;

    state_ = State::kPolled;
    lock.unlock();
    if (seconds == INFINITY)
        start_deadline();
    communicator_->waiting_threads++;
    do {
        status = seconds ? weft_request_wait_for(&request_, seconds) : weft_request_test(&request_);
    } while (status != WEFT_IN_PROGRESS && goes_on_after(status, error));
    communicator_->waiting_threads--;
    stop_if_python_has_gone();
    if (status != WEFT_IN_PROGRESS) {
        end(error);
        return true;
    }

    lock.lock();
    state_ = State::kIdle;
    bool has_got_future = future_.defined();
    lock.unlock();
    changed_.notify_all();
    if (has_got_future)
        hand_over();
    return false;
}

// A request has ended with @p status. Tell whether another has taken its place.
bool Call::goes_on_after(weft_status status, std::exception_ptr &error)
{
    auto step = std::exchange(second_step, nullptr);

    error = error_of([&] {
        check(status);
        if (step)
            step(*this);
    });
    return step && !error;
}

void Call::start_deadline()
{
    if (is_message())
        weft_request_set_timeout(request_, seconds_of(*timeout_once_awaited));
}

bool Call::has_ended()
{
    std::unique_lock lock(mutex_);

    if (state_ == State::kIdle)
        return poll(lock, 0);
    return state_ == State::kEnded || (future_ && future_->completed());
}

void Call::wait(milliseconds timeout)
{
    auto is_free = [&] {
        return state_ == State::kIdle || state_ == State::kEnded ||
               ending_thread_ == std::this_thread::get_id();
    };
    bool is_bounded = timeout > milliseconds::zero();
    std::unique_lock lock(mutex_);

    if (on_trouble && state_ == State::kIdle) {
        auto report = std::exchange(on_trouble, nullptr);
        if (poll(lock, kPromptSeconds) && !error_)
            return;
        report();
        lock.lock();
    }
    if (!is_bounded)
        changed_.wait(lock, is_free);
    else if (!changed_.wait_for(lock, timeout, is_free))
        time_out(timeout, "the call has not ended");
    if (state_ != State::kIdle)
        lock.unlock();
    else if (!poll(lock, is_bounded ? seconds_of(timeout) : INFINITY))
        time_out(timeout, weft_get_last_error(nullptr));
    stop_if_python_has_gone();
    if (error_)
        std::rethrow_exception(error_);
}

void Call::wait_quietly()
{
    error_of([&] { wait(kNoTimeout); });
}

std::exception_ptr Call::error()
{
    std::lock_guard lock(mutex_);
    return error_;
}

FuturePtr Call::future()
{
    std::unique_lock lock(mutex_);

    if (future_)
        return future_;
    future_ = c10::make_intrusive<c10::ivalue::Future>(
        result_lists.empty() ? c10::ListType::ofTensors()
                             : c10::ListType::create(c10::ListType::ofTensors()));
    if (state_ == State::kEnded) {
        complete_future();
    } else if (state_ == State::kIdle && Callbacks::is_in_job() && !is_message()) {
        // A callback mostly waits for the collective that it starts, so this saves two hand-overs.
        without_gil([&] { poll(lock, kPromptSeconds); });
    } else if (state_ == State::kIdle) {
        poll(lock, 0); // which hands it over, unless it ends at once
    }
    return future_;
}

void Call::hand_over()
{
    std::unique_lock lock(mutex_);

    if (state_ != State::kIdle)
        return;
    ExitGuard guard = delay_exit();
    if (!guard && (future_ || !is_message())) {
        without_gil([&] { poll(lock, INFINITY); });
        return;
    }
    state_ = State::kHandedOver;
    Communicator::Owner owner = std::move(owner_);
    if (future_)
        start_deadline();
    Callbacks::TurnHold turn = future_ && !is_message() ? Callbacks::hold_turn() : nullptr;
    lock.unlock();

    if (second_step)
        communicator_->two_step_calls++;
    // Python's exit waits for collectives, but not for a message that nobody may ever answer.
    notify_at_end(new Handed{ .guard = is_message() ? nullptr : guard,
                              .call = shared_from_this(),
                              .has_two_steps = second_step != nullptr,
                              .turn = std::move(turn) });
}

void Call::notify_at_end(Handed *handed)
{
    weft_request_notify(
        &request_,
        [](void *argument, weft_status status) {
            auto *same = static_cast<Handed *>(argument);
            same->call->on_request_end(same, status);
        },
        handed);
}

void Call::on_request_end(Handed *handed, weft_status status)
{
    std::exception_ptr error;

    if (goes_on_after(status, error))
        return notify_at_end(handed);
    if (handed->has_two_steps)
        communicator_->two_step_calls--;
    if (!handed->guard)
        handed->guard = delay_exit();
    if (!handed->guard)
        return; // Python is exiting, so its tensors cannot be freed from here
    // The job may free this call at once.
    std::shared_ptr<Callbacks> callbacks = communicator_->callbacks;
    auto job = [handed, error] {
        handed->turn = nullptr;
        std::unique_ptr<Handed>(handed)->call->end(error);
    };
    if (handed->turn)
        callbacks->post_out_of_turn(job);
    else
        callbacks->post(job);
}

void Call::end(std::exception_ptr error)
{
    if (!error && conclude) // it may wait for another call's callbacks
        without_gil([&] { error = error_of([&] { conclude(*this); }); });
    if (!error)
        error = error_of([&] { buffers.deliver(); });
    buffers.release();
    conclude = nullptr;
    for (const auto &observe : observers)
        observe(!error);

    // As with Gloo, the future's callbacks have run by the time that a wait for the Work returns.
    std::unique_lock lock(mutex_);
    error_ = error;
    if (future_) {
        ending_thread_ = std::this_thread::get_id();
        lock.unlock();
        complete_future();
        lock.lock();
    }
    state_ = State::kEnded;
    Communicator::Owner owner = std::move(owner_);
    lock.unlock();
    changed_.notify_all();
}

void Call::complete_future()
{
    if (error_)
        future_->setError(error_);
    else if (result_lists.empty())
        future_->markCompleted(results);
    else
        future_->markCompleted(result_lists);
}

} // namespace weft_torch
