#include "communicator.h"

#include <pthread.h>
#include <set>
#include <thread>

#include "interpreter.h"

namespace weft_torch
{
namespace
{

std::mutex open_mutex;
auto &open_set = *new std::set<std::shared_ptr<Communicator>>; // in use during static destruction

[[maybe_unused]] const int watches_forks = pthread_atfork(
    [] { open_mutex.lock(); }, [] { open_mutex.unlock(); }, [] { open_mutex.unlock(); });

} // namespace

Communicator::Owner Communicator::adopt(weft_comm *comm)
{
    auto made = std::make_shared<Communicator>(comm);
    std::lock_guard lock(open_mutex);

    open_set.insert(made);
    return { made.get(), [made](Communicator *) { without_gil([&] { made->close(); }); } };
}

void Communicator::revoke_all()
{
    std::lock_guard lock(open_mutex);

    for (const auto &each : open_set)
        if (each->maker_ == getpid())
            weft_comm_revoke(each->comm);
}

void Communicator::close_all()
{
    std::unique_lock lock(open_mutex);
    auto all = open_set;

    lock.unlock();
    // The call that a daemon thread waits in may never end.
    for (const auto &each : all)
        if (!each->waiting_threads)
            each->close();
}

bool Communicator::leave_open_set()
{
    std::lock_guard lock(open_mutex);
    return open_set.erase(shared_from_this());
}

void Communicator::close()
{
    if (maker_ != getpid() || !leave_open_set())
        return;
    while (two_step_calls)
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    weft_comm_destroy(comm); // it logs what it finds wrong
    callbacks->close();
}

} // namespace weft_torch
