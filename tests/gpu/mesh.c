/* Where GPUs have a link to each peer and no switch, a long call must use all of them at once. */
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gpu/ranks.h"

#define RANKS MAX_GPU_RANKS
#define BLOCK_BYTES ((size_t)256 << 10) /* of an input, for one reader */

static size_t page;

/* For each page of each reader's block, 1 + the rank in whose input it was first touched. */
static _Atomic int first_source[RANKS * BLOCK_BYTES / 4096];

static void note_touch(int number, siginfo_t *fault, void *unused)
{
    (void)unused;
    for (int source = 0; source < RANKS; source++) {
        size_t offset = (uintptr_t)fault->si_addr - (uintptr_t)own[source].buffer;
        if (offset < RANKS * BLOCK_BYTES) {
            atomic_compare_exchange_strong(&first_source[offset / page], &(int){ 0 }, source + 1);
            mprotect(own[source].buffer + offset / page * page, page, PROT_READ | PROT_WRITE);
            return;
        }
    }
    signal(number, SIG_DFL);
}

static void exchange(struct rank *self)
{
    char *input = own[self->rank].buffer;

    REQUIRE(client_bind(0));
    REQUIRE_OK(job_create(self, "{'coll': {'dda': {'flagged_max': 0}}}"));
    REQUIRE(mprotect(input, RANKS * BLOCK_BYTES, PROT_NONE) == 0);
    REQUIRE_OK(weft_all_to_all(input, input + RANKS * BLOCK_BYTES, BLOCK_BYTES, WEFT_INT8,
                               self->comm, own[self->rank].stream));
    REQUIRE_OK(outcome(self));
}

TEST(gpu_mesh, the_blocks_of_a_long_all_to_all_begin_with_different_peers)
{
    if (real_gpu() || getenv("TEST_ORDERING"))
        test_skip("it needs the plain double, whose memory can be watched");
    page = (size_t)getpagesize();
    setenv("NCCL_MAX_CTAS", "4", 1);
    equip("cuda");
    sigaction(SIGSEGV, &(struct sigaction){ .sa_sigaction = note_touch, .sa_flags = SA_SIGINFO },
              NULL);
    job_run((struct job){ RANKS, .as_threads = true, .creates_itself = true, .run = exchange });

    size_t pages = BLOCK_BYTES / page;
    for (size_t reader = 0; reader < RANKS; reader++) {
        size_t begun_at[RANKS + 1] = { 0 };
        for (size_t i = 0; i < pages; i++)
            begun_at[first_source[reader * pages + i]]++;
        CHECK(begun_at[0] == 0);
        for (int source = 0; source < RANKS; source++)
            CHECKF(begun_at[source + 1] <= pages / 2, "rank %zu begins %zu of %zu pages at rank %d",
                   reader, begun_at[source + 1], pages, source);
    }
}
