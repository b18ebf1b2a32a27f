#include <signal.h>
#include <unistd.h>

#include "base/clock.h"
#include "testbed/testbed.h"

static bool is_wanted(const struct testbed_layout *layout, int nranks)
{
    const struct testbed_filters *filters = testbed_filters();
    int devices = (nranks + layout->ranks_per_device - 1) / layout->ranks_per_device;

    return devices >= filters->min_gpus && devices <= filters->max_gpus &&
           layout->ranks_per_device <= filters->max_ranks_per_gpu &&
           (!filters->pow2_gpus || (devices & (devices - 1)) == 0) &&
           filters->process_mask & (layout->children == 1 ? 1 : 2);
}

static void drive(void *argument)
{
    struct testbed *testbed = argument;

    signal(SIGPIPE, SIG_IGN);
    for (int child = 0; child < testbed->layout.children; child++)
        close(testbed->pipes[child][0]);
    testbed->sweep(testbed);
    for (int child = 0; child < testbed->layout.children; child++)
        close(testbed->pipes[child][1]);
}

bool testbed_run(struct testbed_layout layout, void (*sweep)(struct testbed *testbed),
                 const void *argument)
{
    layout.ranks_per_device = layout.ranks_per_device ? layout.ranks_per_device : 1;
    layout.arena_bytes = layout.arena_bytes ? layout.arena_bytes : 4 << 20;
    struct testbed testbed = { .layout = layout,
                               .nranks = testbed_first_rank(&layout, layout.children),
                               .argument = argument,
                               .sweep = sweep };
    double start = weft_now();

    if (!is_wanted(&layout, testbed.nranks))
        return false;
    if (layout.gpu)
        gpu_choose(layout.gpu);
    setenv("WEFT_WAIT_TIMEOUT", test_format("%g", (double)testbed_filters()->timeout_us * 1e-6), 1);
    for (int child = 0; child < layout.children; child++)
        REQUIRE(pipe(testbed.pipes[child]) == 0);
    if (testbed_filters()->show_names)
        printf("     %d children of %d ranks, %d to a device\n", layout.children,
               layout.ranks_per_child, layout.ranks_per_device);
    fflush(stdout);
    job_run((struct job){ .nranks = layout.children,
                          .creates_itself = true,
                          .run = testbed_serve,
                          .drive = drive,
                          .argument = &testbed });
    if (testbed_filters()->show_timing)
        printf("     %zu steps took %.2f s\n", testbed.steps, weft_now() - start);
    return true;
}

void testbed_send(struct testbed *testbed, struct testbed_step *step)
{
    const struct testbed_filters *filters = testbed_filters();
    int kept = 0;

    for (int i = 0; i < step->count; i++)
        if (filters->types >> step->calls[i].type & 1 &&
            (filters->ops >> step->calls[i].op & 1 || !trial_shapes[step->calls[i].kind].reduces))
            step->calls[kept++] = step->calls[i];
    step->count = kept;
    if (!kept)
        return;
    if (filters->verbose || filters->interactive)
        printf("     step %zu: %s of %zu, type %d, and %d more\n", testbed->steps,
               trial_shapes[step->calls->kind].name, step->calls->count, step->calls->type,
               kept - 1);
    fflush(stdout);
    while (filters->interactive && getchar() > '\n')
        continue;
    testbed->steps++;
    size_t bytes = offsetof(struct testbed_step, calls) + kept * sizeof(*step->calls);
    /* A child that has failed has said why, and job_run() ends the rest. */
    for (int child = 0; child < testbed->layout.children; child++)
        if (write(testbed->pipes[child][1], step, bytes) != (ssize_t)bytes)
            test_stop();
}
