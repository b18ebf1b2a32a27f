/* Bugs that a vendor might write into a coll component. */
#include "harness/gpu.h"
#include "mutation/mutation.h"

TEST(mutation, verify_finds_each_bug_in_a_plan)
{
    static const struct mutant mutants[] = {
        { "drops its last element above 1 MiB", "size_t count = call->count;",
          "size_t count = call->count - (weft_call_bytes(call, 1) > 1 << 20);", "jobs_on_the_host",
          "its result is wrong" },
        { "drops its last element above 16 MiB", "size_t count = call->count;",
          "size_t count = call->count - (weft_call_bytes(call, 1) > 16 << 20);", "1_to_64",
          "exactly once" },
        { "drops it only from 1 to 4 GiB", "size_t count = call->count;",
          "size_t count = call->count - (weft_call_bytes(call, 1) >> 30 == 1);", "1_to_64",
          "exactly once" },
        { "rounds a long count down", "size_t count = call->count;",
          "size_t count = call->count > 1 << 27 ? call->count & ~15UL : call->count;", "1_to_64",
          "exactly once" },
        { "rounds a long count up", "size_t count = call->count;",
          "size_t count = call->count > 1 << 27 ? call->count + 15 & ~15UL : call->count;",
          "1_to_64", "outside a buffer" },
        { "keeps its count in 32 bits", "size_t count = call->count;",
          "unsigned count = call->count;", "1_to_64", "exactly once" },
        { "forgets the last of many ranks", "WEFT_STEP_REDUCE, peer + 1, -1, 2,",
          "WEFT_STEP_REDUCE, peer + 1, -1, peer == 40 ? 1 : 2,", "1_to_64", "exactly once" },
        { "sizes slots for the narrow type", "slot / weft_partial_size(call->type)",
          "slot / weft_type_size(call->type)", "1_to_64", "star for collective 0" },
        { "receives in the wrong stage", "WEFT_STEP_RECV, last + layout->rank,",
          "WEFT_STEP_RECV, last + 1,", "1_to_64", "stage" },
        { "sums from the last rank down", "WEFT_STEP_RECV, peer, peer, 0,",
          "WEFT_STEP_RECV, peer, last - peer, 0,", "rank_order", "claims in_rank_order" },
        { "offers by whether the host is crowded", "(void)layout;",
          "offer.score = layout->crowded;", "same_on_every_rank", "differ in their score" },
        { "names its offer from the stack", "(void)layout;",
          "char name[] = \"star\"; offer.name = name;", "same_on_every_rank",
          "does not stay valid" },
        { "calls the core by symbol", "(void)services;", "int version; weft_get_version(&version);",
          "descriptor", "calls weft_get_version by symbol" },
    };

    mutants_are_found("examples/coll_star/coll_star.c", mutants, LENGTH(mutants));
}

TEST(mutation, verify_finds_each_bug_in_passes_and_chains)
{
    static const struct mutant mutants[] = {
        { "reads a result in another chain than the one that makes it",
          "plan->begin_pass(plan, &pass);\n    hand_out(&halves[0], layout);",
          "if (layout->rank == 0) plan->add(plan, &(struct weft_step){ .kind = WEFT_STEP_COPY, "
          ".stage = layout->nranks, .chain = pass.chains - 1, .nfrom = 1, .count = first, "
          ".from = &halves[0].output, .to = { WEFT_BUFFER_SCRATCH } });"
          "plan->begin_pass(plan, &pass); hand_out(&halves[0], layout);",
          "1_to_64", "memory which another chain writes" },
        { "takes the chains to share a scratch", "step.chain = half->chain;",
          "step.chain = step.kind == WEFT_STEP_REDUCE && step.nfrom == 2 ? 0 : half->chain;",
          "1_to_64", "halves for collective 0" },
        { "receives from its host in another chain", "step.chain = half->chain;",
          "step.chain = step.kind == WEFT_STEP_RECV && step.to.buffer == WEFT_BUFFER_RECV ? 0 : "
          "half->chain;",
          "1_to_64", "in another chain than the sender's" },
        { "takes more chains than there are", "plan->max_chains > 1 ? 2 : 1", "2", "1_to_64",
          "no chain or too many" },
        { "uses a chain that it has not declared", ".chain = pass.chains - 1", ".chain = 1",
          "1_to_64", "a chain that its pass does not have" },
        { "describes a pass by its own part", ".peers = 2", ".peers = layout->rank ? 1 : 2",
          "1_to_64", "other passes than rank 0" },
        { "asks for too little scratch", "2 * partial_size", "partial_size", "1_to_64",
          "goes outside a buffer" },
        { "forgets that partial results are wider", ".element_bytes = partial_size",
          ".element_bytes = weft_type_size(call->type)", "1_to_64", "wider elements" },
        { "takes an input to be scaled already", "step.nfrom = adds ? 2 : 1;",
          "step.nfrom = adds ? 2 : 1; step.is_scaled = true;", "1_to_64",
          "scaled by its own rank" },
    };

    mutants_are_found("examples/coll_halves/coll_halves.c", mutants, LENGTH(mutants));
}

TEST(mutation, passes_and_chains_with_no_bug_run_right_on_a_gpu)
{
    const struct mutant none = { "none", "plan->begin_pass(plan, &pass);\n    hand_out",
                                 "plan->begin_pass(plan, &pass); hand_out", NULL, NULL };

    gpu_choose("cuda");
    struct command_result result =
        test_run("$weft verify '%s' --only gpu",
                 mutant_build("examples/coll_halves/coll_halves.c", &none, 0));
    CHECKF(result.status == 0 && strstr(result.out, "ok   jobs_on"), "%s%s", result.out,
           result.err);
}

TEST(mutation, verify_finds_each_bug_in_a_coll_that_runs_calls)
{
    static const struct mutant mutants[] = {
        { "loses a short last piece",
          "memcpy((char *)self->call->recv + self->done, roots->data, bytes);",
          "memcpy((char *)self->call->recv + self->done, roots->data, self->done > 1 << 21 && "
          "bytes < PIECE_BYTES ? 0 : bytes);",
          "jobs_on_the_host", "its result is wrong" },
        { "takes buffers to be aligned", "(const char *)self->call->send + self->done",
          "(const char *)((uintptr_t)self->call->send & ~7UL) + self->done", "jobs_on_the_host",
          "its result is wrong" },
        { "rounds its copy up", "self->done, own->data, bytes);",
          "self->done, own->data, (bytes + 15) & ~15UL);", "jobs_on_the_host",
          "wrote outside its buffers" },
        { "has the size of one type wrong", "* weft_type_size(call->type)",
          "* (call->type == WEFT_BFLOAT16 ? 1 : weft_type_size(call->type))", "jobs_on_the_host",
          "bfloat16" },
        { "ignores the signature", "roots->signature != self->call->signature", "false", "differ",
          "compare call->signature" },
        { "spins in progress()",
          "if (atomic_load_explicit(&roots->posted, memory_order_acquire) != self->piece)\n        "
          "return WEFT_IN_PROGRESS;",
          "while (roots->posted != self->piece) usleep(1000);", "never_blocks",
          "progress() must not block" },
        { "names no peer", "progress->peer = self->call->root;", "", "never_blocks",
          "set progress->peer" },
        { "keeps its mappings", "if (self->mailboxes[rank])", "if (false)", "nothing_behind",
          "shared mappings behind" },
    };

    mutants_are_found("examples/coll_mailbox/coll_mailbox.c", mutants, LENGTH(mutants));
}

TEST(mutation, verify_finds_each_bug_in_a_lossy_coll)
{
    static const struct mutant mutants[] = {
        { "does not say that it is lossy", ".max_error = 0x1.01p-8", ".max_error = 0",
          "jobs_on_the_host", "its result is wrong" },
        { "claims half its error", ".max_error = 0x1.01p-8", ".max_error = 0x1.01p-9",
          "jobs_on_the_host", "further off than its max_error" },
        { "claims a bound that bounds nothing", ".max_error = 0x1.01p-8", ".max_error = 1",
          "same_on_every_rank", "bounds nothing" },
        { "has a bound that depends on the rank", ".max_error = 0x1.01p-8",
          ".max_error = 0x1.01p-8 * (1 + layout->rank)", "same_on_every_rank",
          "differ in their max_error" },
        { "cuts where it should round", "(bits + 0x8000) >> 16", "bits >> 16", "jobs_on_the_host",
          "further off than its max_error" },
        { "leaves out the last of several ranks", "sum += value;", "sum += rank < 4 ? value : 0;",
          "jobs_on_the_host", "further off than its max_error" },
        { "gives NaN for one element", "self->done + at, sum);",
          "self->done + at, at == 1000 ? 0.0F / 0 : sum);", "jobs_on_the_host",
          "further off than its max_error" },
        { "adds its own input unrounded", "sum += value;",
          "sum += rank == self->rank ? input_at(call, self->done + at) : value;",
          "jobs_on_the_host", "the ranks got different bits" },
        { "takes integers too", "~(1U << WEFT_FLOAT32)", "~(1U << WEFT_FLOAT32 | 1U << WEFT_INT32)",
          "jobs_on_the_host", "int32" },
    };

    mutants_are_found("tests/fixtures/coll_rounding.c", mutants, LENGTH(mutants));
}

TEST(mutation, verify_finds_each_bug_in_a_coll_on_a_channel)
{
    static const struct mutant mutants[] = {
        { "reads what it has yet to receive",
          "weft_channel_is_done(self->channel, self->recv_ticket)", "true", "jobs_on_the_host",
          "further off" },
        { "keeps its own sum unrounded", "block.first + i, widen(staging->outgoing[i])",
          "block.first + i, value", "jobs_on_the_host", "the ranks got different bits" },
        { "posts a length that its peer does not", "self->step + 1).count", "self->step).count",
          "jobs_on_the_host", "make the two agree" },
        { "posts to itself", "(self->rank + 1) % self->nranks", "self->rank", "jobs_on_the_host",
          "has posted a descriptor" },
        { "has a counter with no name", "\"saved_bytes\"", "\"\"", "descriptor",
          "its counters a name" },
    };

    mutants_are_found("examples/coll_bf16/coll_bf16.c", mutants, LENGTH(mutants));
}

TEST(mutation, verify_finds_each_bug_in_a_coll_that_serves_puts)
{
    static const struct mutant mutants[] = {
        { "takes the count for bytes", "call->count * weft_type_size(call->type)", "call->count",
          "puts", "wrong bytes" },
        { "rounds the offset down", "call->one_sided.offset", "call->one_sided.offset & ~7UL",
          "puts", "wrong bytes" },
        { "takes no signal away", "*taken += call->one_sided.signals;", "", "puts", "wrong bytes" },
        { "keeps a signal in 7 bits", ".signal = call->one_sided.signal",
          ".signal = call->one_sided.signal & 127", "puts", "has waited" },
        { "forgets its own rank's data", "window && descriptor.bytes", "false", "puts",
          "wrong bytes" },
    };

    mutants_are_found("tests/fixtures/coll_puts.c", mutants, LENGTH(mutants));
}
