// The lifetime of a group's Weft communicator.
#ifndef WEFT_TORCH_COMMUNICATOR_H
#define WEFT_TORCH_COMMUNICATOR_H

#include <atomic>
#include <unistd.h>
#include <weft/weft.h>

#include "callbacks.h"

namespace weft_torch
{

/**
 * As with Gloo, the connections last while the program holds the group or an unfinished Work. Those
 * hold an Owner. Calls that it has dropped hold only this object, which outlives the connections.
 */
class Communicator : public std::enable_shared_from_this<Communicator>
{
  public:
    using Owner = std::shared_ptr<Communicator>;

    static Owner adopt(weft_comm *comm);

    /** Fail every group's calls, so that a process that is crashing waits for no peer. */
    static void revoke_all();

    /** At the process's end, so that peers see it leave and not die. */
    static void close_all();

    explicit Communicator(weft_comm *comm) : comm(comm)
    {
    }

    weft_comm *const comm;
    const std::shared_ptr<Callbacks> callbacks = std::make_shared<Callbacks>();
    std::atomic<int> waiting_threads = 0;
    std::atomic<int> two_step_calls = 0; // that have not ended, and may yet submit a request

  private:
    bool leave_open_set();
    void close();

    const pid_t maker_ = getpid(); // a forked child leaves its parent's groups alone
};

} // namespace weft_torch

#endif
