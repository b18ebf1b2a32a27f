/* Windows of virtual memory. */
#include <weft/memory.h>
#include <weft/one_sided.h>

#include "device_api/buffers.h"

#define BYTES (PIECE_BYTES + 4096)

struct row {
    const char *name;
    enum buffer_kind kinds[2]; /* of the even ranks, and of the odd */
    size_t offsets[2];
    bool is_mapped, is_flat;
};

static const struct row rows[] = {
    { "Weft's", { WEFTS, WEFTS }, { 0, 0 }, true, true },
    { "across pieces",
      { EXPANDABLE, EXPANDABLE },
      { PIECE_BYTES - 512, PIECE_BYTES - 512 },
      true,
      true },
    { "whole grains apart", { WEFTS, EXPANDABLE }, { PIECE_BYTES + 256, 256 }, true, true },
    { "at other offsets", { WEFTS, WEFTS }, { 0, 256 }, true, false },
    { "plain", { PLAIN, PLAIN }, { 64, 64 }, true, false },
    { "plain beside virtual", { PLAIN, WEFTS }, { 0, 0 }, true, false },
    { "not to be shared", { PRIVATE, PRIVATE }, { 0, 0 }, false, false },
};

static void try_row(struct rank *self, const struct row *row)
{
    struct buffer buffer = buffer_new(row->kinds[self->rank % 2], 3 * PIECE_BYTES);
    char *data = buffer.base + row->offsets[self->rank % 2];
    int n = self->nranks;
    weft_window *window;

    fill_words(data, BYTES, self->rank, 1);
    REQUIRE_OK(weft_comm_window_register(self->comm, data, BYTES, &window, 0));
    CHECKF(window->is_mapped_by_all == row->is_mapped && !!window->flat == row->is_flat, "%s",
           row->name);
    for (int peer = 0; peer < n && row->is_mapped; peer++) {
        void *pointer;
        REQUIRE_OK(weft_window_pointer(window, 0, peer, &pointer));
        CHECKF(holds_words(pointer, BYTES, peer, 1), "%s: rank %d", row->name, peer);
        if (window->flat)
            CHECKF(window->stride % (1ULL << 32) == 0 &&
                       holds_words(window->flat + (size_t)peer * window->stride, BYTES, peer, 1),
                   "%s: rank %d in the flat space", row->name, peer);
    }
    meet(self);
    REQUIRE_OK(
        weft_all_reduce(data, data, BYTES / 4, WEFT_INT32, WEFT_SUM, self->comm, rank_stream));
    CHECKF(holds_words(data, BYTES, n * (n - 1) / 2, n), "%s", row->name);
    REQUIRE_OK(weft_comm_window_deregister(self->comm, window));
    buffer_free(buffer);
}

static void try_each_row(struct rank *self)
{
    const struct gpu_double *twin = gpu_double_state();

    for (size_t i = 0; i < LENGTH(rows); i++) {
        try_row(self, &rows[i]);
        CHECKF(!twin || (!twin->pieces && !twin->reservations), "%s is left", rows[i].name);
    }
}

TEST(virtual_memory, windows_take_every_kind_and_give_it_all_back)
{
    run_on_gpus("cuda", (struct job){ 3, .run = try_each_row });
}

TEST(virtual_memory, windows_take_every_kind_on_hip)
{
    run_on_gpus("hip", (struct job){ 2, .run = try_each_row });
}

static void expect_plain_memory(struct rank *self)
{
    try_row(self, &(struct row){ "plain in its place", { WEFTS, WEFTS }, .is_mapped = true });
}

TEST(virtual_memory, an_old_hip_or_the_setting_gives_plain_memory)
{
    if (real_gpu())
        test_skip("it needs the double");
    setenv("WEFT_ACCEL_CUDA_VIRTUAL_MEMORY", "0", 1);
    run_on_gpus("cuda", (struct job){ 2, .run = expect_plain_memory });
    setenv("GPU_DOUBLE_DRIVER", "60443484", 1);
    run_on_gpus("hip", (struct job){ 2, .run = expect_plain_memory });
}

static void expect_staging(struct rank *self)
{
    setenv("GPU_DOUBLE_REFUSES_IPC", "1", 1);
    try_row(self, &(struct row){ "refused", .kinds = { WEFTS, EXPANDABLE } });
    CHECK(!gpu_double_state()->pieces && !gpu_double_state()->reservations);
}

TEST(virtual_memory, a_window_that_peers_cannot_import_is_staged)
{
    if (real_gpu())
        test_skip("it needs the double");
    run_on_gpus("cuda", (struct job){ 2, .run = expect_staging });
    CHECK_HAS(test_log(), "cannot import the virtual memory of a window");
}
