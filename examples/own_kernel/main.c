/* Runs a kernel of its own on each rank's GPU, of either vendor. Start it with mpirun. */
#include <stdio.h>
#include <stdlib.h>
#include <weft/mpi.h>

#include "ring.h"

extern const struct weft_kernel_image ring_kernels[];

static void check(weft_status status)
{
    if (status == WEFT_OK)
        return;
    fprintf(stderr, "%s\n", weft_get_last_error(NULL));
    exit(1);
}

int main(int argc, char **argv)
{
    weft_config config = WEFT_CONFIG_INITIALIZER;
    struct ring_arguments arguments;
    struct mailbox result;
    weft_comm *comm;
    weft_window *window;
    void *buffer, *kernel;

    MPI_Init(&argc, &argv);
    config.device = 0; /* give each rank a GPU of its own with CUDA_ or HIP_VISIBLE_DEVICES */
    check(weft_comm_init_mpi(&comm, MPI_COMM_WORLD, &config));
    check(weft_comm_load_kernel(comm, ring_kernels, "pass_round", &kernel));
    check(weft_mem_alloc_on(&buffer, sizeof(struct mailbox), config.device));
    check(weft_comm_window_register(comm, buffer, sizeof(struct mailbox), &window, 0));
    check(weft_comm_for_kernels(comm, &arguments.comm));
    check(weft_window_for_kernels(window, &arguments.window));

    check(weft_comm_launch_kernel(comm, kernel, 1, &arguments, NULL));
    check(weft_comm_download(comm, &result, buffer, sizeof(result)));
    printf("rank %d got %d, and the ranks in its reach have %d\n", arguments.comm.rank,
           result.from_left, result.sum_in_reach);

    check(weft_comm_destroy(comm));
    check(weft_mem_free(buffer));
    return MPI_Finalize();
}
