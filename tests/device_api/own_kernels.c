/* An application's kernel in C, with the calls of weft/device/peers.h. */
#include <signal.h>
#include <unistd.h>

#include "device_api/buffers.h"
#include "device_api/kernels/arguments.h"

#define BLOCKS 2

extern const struct weft_kernel_image rounds_kernels[];

struct layout {
    const char *vendor;
    int nranks, hosts;
    enum buffer_kind kind;
    size_t box_bytes;
    bool loses_last;
};

static void run_rounds(struct rank *self)
{
    const struct layout *layout = self->argument;
    struct rounds_arguments arguments = { .box_bytes = layout->box_bytes,
                                          .rounds = (uint32_t)self->nranks };
    size_t bytes = sizeof(struct verdicts) + 2 * BLOCKS * layout->box_bytes;
    struct buffer buffer = buffer_new(layout->kind, bytes);
    struct verdicts verdicts;
    weft_window *window;
    void *kernel;

    REQUIRE_OK(job_create(self, job_on_host(self->rank * layout->hosts / self->nranks, NULL)));
    fill_words(buffer.base, sizeof(verdicts), 0, 0);
    REQUIRE_OK(weft_comm_load_kernel(self->comm, rounds_kernels, "run_rounds", &kernel));
    REQUIRE_OK(weft_comm_window_register(self->comm, buffer.base, bytes, &window, 0));
    CHECK_FAILS(weft_window_for_kernels(window, &arguments.window), WEFT_INVALID_USAGE,
                "call weft_comm_for_kernels first");
    for (int launch = 0; launch < 2; launch++) {
        REQUIRE_OK(weft_comm_for_kernels(self->comm, &arguments.comm));
        REQUIRE_OK(weft_window_for_kernels(window, &arguments.window));
        if (layout->loses_last) {
            static const double head_start = 0.3;
            meet(self);
            if (self->rank == self->nranks - 1) {
                weft_sleep(head_start);
                raise(SIGKILL);
            }
        }
        weft_status status =
            weft_comm_launch_kernel(self->comm, kernel, BLOCKS, &arguments, rank_stream);
        if (status == WEFT_OK)
            status = weft_comm_download(self->comm, &verdicts, buffer.base, sizeof(verdicts));
        if (layout->loses_last) {
            CHECK_FAILS(status, WEFT_REMOTE_ERROR, test_format("rank %d", self->nranks - 1));
            weft_comm_abort(self->comm);
            self->comm = NULL;
            return;
        }
        REQUIRE_OK(status);
        CHECKF(memcmp(&verdicts, &(struct verdicts){ 0 }, sizeof(verdicts)) == 0,
               "wrong %d, ended early %d, took bad arguments %d", (int)verdicts.wrong[0],
               (int)verdicts.ended_early[0], (int)verdicts.accepted_bad[0]);
    }
}

static void run(const void *argument)
{
    const struct layout *layout = argument;

    run_on_gpus(layout->vendor,
                (struct job){ layout->nranks, .run = run_rounds, .argument = layout,
                              .creates_itself = true,
                              .may_die = (unsigned)layout->loses_last << (layout->nranks - 1) });
}

__attribute__((constructor)) static void add_layouts(void)
{
    static const struct {
        const char *name;
        struct layout layout;
    } tests[] = {
        { "reach_the_peers_of_a_host", { "cuda", 3, 1, WEFTS, 100004, false } },
        { "reach_the_peers_of_a_host_on_hip", { "hip", 2, 1, PLAIN, 4, false } },
        { "put_into_memory_that_cannot_be_mapped", { "cuda", 2, 1, PRIVATE, 4100, false } },
        { "put_across_hosts", { "cuda", 4, 2, WEFTS, 600004, false } },
        { "put_across_hosts_on_hip", { "hip", 2, 2, WEFTS, 1028, false } },
        { "leave_a_barrier_when_a_rank_dies", { "cuda", 3, 1, WEFTS, 4, true } },
    };

    for (size_t i = 0; i < LENGTH(tests); i++)
        test_add("own_kernels", tests[i].name, run, &tests[i].layout);
}

TEST(own_kernels, are_refused_on_the_host)
{
    struct weft_device_comm device_comm;
    struct weft_device_window device_window;
    weft_comm *comm;

    REQUIRE_OK(weft_comm_init_all(&comm, 1, (int[]){ WEFT_DEVICE_HOST }));
    CHECK_FAILS(weft_comm_for_kernels(comm, &device_comm), WEFT_INVALID_USAGE, "give it a GPU");
    CHECK_FAILS(weft_comm_for_kernels(NULL, &device_comm), WEFT_INVALID_ARGUMENT, "is NULL");
    CHECK_FAILS(weft_window_for_kernels((weft_window *)comm, &device_window), WEFT_INVALID_ARGUMENT,
                "no window");
    CHECK_STATUS(weft_comm_destroy(comm), WEFT_OK);
}

TEST(own_kernels, the_example_prints_what_the_manual_shows)
{
    const char *program = test_format("%s/tests/own_kernel/own_kernel", test_build_dir());

    gpu_choose("cuda");
    if (access(program, X_OK) != 0)
        test_skip("it needs mpicc");
    struct command_result result =
        test_run("LD_LIBRARY_PATH=%s/lib ASAN_OPTIONS=detect_leaks=0 mpirun --allow-run-as-root "
                 "--oversubscribe --mca btl self,vader -n 2 %s",
                 test_build_dir(), program);
    CHECKF(result.status == 0, "%s", result.err);
    CHECK_HAS(result.out, "rank 0 got 101, and the ranks in its reach have 201\n");
    CHECK_HAS(result.out, "rank 1 got 100, and the ranks in its reach have 201\n");
}
