// Sends and receives, and the monitored barrier that is made of them.
#include "backend.h"

namespace weft_torch
{

// As with Gloo, a message may stay open for any time, and only a wait for it is timed.
std::shared_ptr<Call> Backend::start_send(const at::Tensor &tensor, int peer, uint64_t tag)
{
    auto call = begin();
    at::Tensor data = call->buffers.input(tensor);

    call->timeout_once_awaited = timeout_;
    call->submit(kNoTimeout, [&] {
        weft_send_tagged(data_of(data), data.nbytes(), WEFT_UINT8, peer, tag, comm());
    });
    return call;
}

// The message may be shorter than the tensor, whose rest then keeps its values.
std::shared_ptr<Call> Backend::start_recv(const at::Tensor &tensor, int peer, uint64_t tag)
{
    auto call = begin();
    at::Tensor data = call->buffers.update(tensor);

    call->results = { tensor };
    call->timeout_once_awaited = timeout_;
    call->submit(kNoTimeout, [&] {
        weft_recv_tagged_up_to(data_of(data), data.nbytes(), WEFT_UINT8, peer, tag, &call->source,
                               &call->received_bytes, comm());
    });
    return call;
}

WorkPtr Backend::send(Tensors &tensors, int peer, int tag)
{
    c10d::assertSingleElement(refuse, tensors);
    return track(start_send(tensors[0], peer, static_cast<uint32_t>(tag)),
                 { WEFT_OPERATION(SEND, "send"), tensors });
}

WorkPtr Backend::recv(Tensors &tensors, int peer, int tag)
{
    c10d::assertSingleElement(refuse, tensors);
    WEFT_REQUIRE(peer != WEFT_ANY_PEER, "there is no rank ", peer);
    return track(start_recv(tensors[0], peer, static_cast<uint32_t>(tag)),
                 { WEFT_OPERATION(RECV, "recv"), tensors });
}

WorkPtr Backend::recvAnysource(Tensors &tensors, int tag)
{
    c10d::assertSingleElement(refuse, tensors);
    return track(start_recv(tensors[0], WEFT_ANY_PEER, static_cast<uint32_t>(tag)),
                 { WEFT_OPERATION(RECVANYSOURCE, "recvAnySource"), tensors });
}

// On rank 0: those that have not reported within the time, or, once the group has failed, that
// died.
std::vector<int> Backend::find_absent_ranks(uint64_t tag, milliseconds timeout)
{
    auto deadline = std::chrono::steady_clock::now() + timeout;
    std::vector<std::shared_ptr<Call>> reports;
    std::vector<int> absent;

    for (int peer = 1; peer < size_; peer++)
        reports.push_back(start_recv(at::empty({ 1 }, at::kByte), peer, tag));
    for (int peer = 1; peer < size_; peer++) {
        auto left = std::chrono::ceil<milliseconds>(deadline - std::chrono::steady_clock::now());
        try {
            reports[peer - 1]->wait(std::max(left, milliseconds(1)));
        } catch (const c10::DistBackendError &) {
            absent.push_back(peer);
            reports[peer - 1]->hand_over();
        }
    }
    return absent.empty() || failed_ranks().empty() ? absent : failed_ranks();
}

// Programs look for Gloo's phrases in these errors.
void Backend::monitoredBarrier(const c10d::BarrierOptions &options, bool wait_all_ranks)
{
    milliseconds timeout =
        options.timeout == c10d::kUnsetTimeout ? timeout_.load() : options.timeout;
    uint64_t tag = kMonitoredBarrierTags | monitored_barriers_++;
    at::Tensor token = at::zeros({ 1 }, at::kByte);

    if (rank_ != 0) {
        try {
            // Rank 0 must be the first to time out, since only it can tell who is missing.
            for (auto start : { &Backend::start_send, &Backend::start_recv }) {
                auto call = (this->*start)(token, 0, tag);
                if (timeout_.load() != kNoTimeout)
                    *call->timeout_once_awaited += timeout;
                call->wait(kNoTimeout);
            }
        } catch (const c10::DistBackendError &error) {
            refuse(
                c10::str("Rank ", rank_, " successfully reached monitoredBarrier, but received ",
                         "errors while waiting for send/recv from rank 0, whose error names the ",
                         "missing ranks (", error.msg(), ")"));
        }
        return;
    }

    std::vector<int> absent = find_absent_ranks(tag, timeout);
    if (!absent.empty()) {
        abort(); // or the ranks that did come would wait on
        refuse(c10::str(wait_all_ranks ? "Ranks " + c10::Join(", ", absent)
                                       : c10::str("Rank ", absent[0]),
                        " failed to pass monitoredBarrier in ", timeout.count(), " ms"));
    }
    std::vector<WorkPtr> releases;
    for (int peer = 1; peer < size_; peer++)
        releases.push_back(
            make_work(start_send(token, peer, tag), rank_, c10d::OpType::SEND, 0, nullptr, {}));
    for (const auto &each : releases)
        each->wait();
}

} // namespace weft_torch
