/*
 * NCCL's device API in the drop-in. Its kernels' code is CUDA C++, so the CPU does here what that
 * code does, in the double's memory, with the offsets that each release's headers give.
 */
#include <dlfcn.h>
#include <signal.h>

#include "../../compat/nccl/nccl.h"
#include "device_api/buffers.h"

#define BARRIERS 3
#define WINDOWS 40 /* more than one table's */
#define GUARD 0x5c

#define NCCL(name) ((__typeof__(nccl##name) *)dlsym(drop_in, "nccl" #name))
#define AT(type, base, offset) (*(type *)((char *)(base) + (offset)))
#define REFUSED(call, result, words)                                                               \
    (void)(CHECK((call) == (result)) && CHECK_HAS(NCCL(GetLastError)(NULL), words))

struct release {
    unsigned version; /* 0 if the program states none */
    size_t requirements_bytes, comm_bytes;
    size_t rank, flat, stride, barrier, abort_flag;
};

static const struct release releases[] = {
    { 0, 56, 200, 0, 48, 64, 120, 0 },       { 22902, 72, 200, 0, 48, 64, 120, 0 },
    { 22907, 88, 224, 0, 48, 64, 120, 216 }, { 23007, 96, 240, 8, 56, 72, 128, 208 },
    { 23203, 120, 248, 8, 48, 56, 80, 168 },
};
static const struct release *const latest = &releases[LENGTH(releases) - 1];

struct bytes {
    _Alignas(8) unsigned char at[512];
};

static void *drop_in;
static ncclUniqueId *shared_id;
static _Atomic bool *has_id;

static void open_drop_in(void)
{
    drop_in = dlopen(test_format("%s/lib/weft-compat/libnccl.so.2", test_build_dir()), RTLD_NOW);
    REQUIRE(drop_in);
}

static ncclComm_t join(const struct rank *self)
{
    ncclComm_t comm;

    open_drop_in();
    if (self->rank == 0)
        *has_id = NCCL(GetUniqueId)(shared_id) == ncclSuccess;
    AWAIT(*has_id);
    REQUIRE(NCCL(CommInitRank)(&comm, self->nranks, *shared_id, self->rank) == ncclSuccess);
    return comm;
}

static void run_job(const char *vendor, struct job job)
{
    if (real_gpu())
        test_skip("it needs the double");
    shared_id = test_shared(sizeof(*shared_id));
    has_id = test_shared(sizeof(*has_id));
    job.creates_itself = true;
    run_on_gpus(vendor, job);
}

/* What lies beyond the release's own structure is not zero. */
static struct bytes requirements_of(const struct release *release, void *resources)
{
    struct bytes made;
    size_t start = release->version ? 16 : 0;

    memset(&made, GUARD, sizeof(made));
    memset(&made, 0, release->requirements_bytes);
    if (release->version) {
        AT(size_t, &made, 0) = release->requirements_bytes;
        AT(unsigned, &made, 8) = 0xcafebeef;
        AT(unsigned, &made, 12) = release->version;
    }
    AT(void *, &made, start) = resources;
    AT(int, &made, start + 24) = BARRIERS;
    return made;
}

static char *lsa_pointer(ncclWindow_t window, int peer)
{
    return AT(char *, window, 8) + ((uint64_t)peer * AT(uint32_t, window, 24) << 32);
}

static char *resource(const struct release *release, const struct bytes *comm, uint32_t handle,
                      int peer)
{
    return AT(char *, comm, release->flat) +
           ((uint64_t)peer * AT(uint32_t, comm, release->stride) << 32) + 128 * (size_t)handle;
}

/* False if the abort flag has ended it. */
static bool barrier(const struct release *release, const struct bytes *comm, int index)
{
    int rank = AT(int, comm, release->rank + 12), size = AT(int, comm, release->rank + 16);
    uint32_t handle = AT(uint32_t, comm, release->barrier);
    int count = AT(int, comm, release->barrier + 4);
    _Atomic uint32_t *own = (_Atomic uint32_t *)resource(release, comm, handle, rank);
    _Atomic uint32_t *flag =
        release->abort_flag ? AT(_Atomic uint32_t *, comm, release->abort_flag) : NULL;
    uint32_t epoch = ++own[count + index];
    int inboxes = 3 * count + index * size;

    for (int peer = 0; peer < size; peer++)
        ((_Atomic uint32_t *)resource(release, comm, handle, peer))[inboxes + rank] = epoch;
    for (int peer = 0; peer < size; peer++)
        AWAIT(own[inboxes + peer] - epoch <= 1 || (flag && *flag));
    return !flag || !*flag;
}

static ncclWindow_t find_window(const struct release *release, const struct bytes *comm,
                                const char *pointer)
{
    for (char *table = AT(char *, comm, release->rank + 24); table; table = AT(char *, table, 768))
        for (size_t at = 0; at < 768; at += 24)
            if ((size_t)(pointer - AT(char *, table, at)) < AT(size_t, table, at + 8))
                return AT(ncclWindow_t, table, at + 16);
    return NULL;
}

static void use_release(const struct rank *self, ncclComm_t comm, const struct release *release,
                        ncclWindow_t window, int *buffer)
{
    struct bytes node, device;
    uint32_t all_to_all[2];
    int slots = NCCL(LLA2ACalcSlots)(5, 12);

    REQUIRE(slots == 10 &&
            NCCL(LLA2ACreateRequirement)(2, slots, all_to_all, &node) == ncclSuccess);
    struct bytes wanted = requirements_of(release, &node);
    memset(&device, GUARD, sizeof(device));
    REQUIRE(NCCL(DevCommCreate)(comm, &wanted, &device) == ncclSuccess);
    CHECK(device.at[release->comm_bytes - 1] == 0 && device.at[release->comm_bytes] == GUARD);
    CHECK(AT(int, &device, release->rank) == self->rank &&
          AT(int, &device, release->rank + 4) == self->nranks);
    CHECK(AT(uint32_t, &device, release->rank + 8) ==
          (self->nranks == 2 ? 0x80000000 : 0x55555555));
    CHECK(!release->rank || AT(unsigned, &device, 4) == release->version);
    CHECK(find_window(release, &device, (char *)buffer + 3) == window);

    char *lines = resource(release, &device, all_to_all[0], self->rank);
    CHECK(all_to_all[1] == 10 && holds_words(lines, 2 * 21 * 16, 0, 0));
    memset(lines, 0xff, 2 * 21 * 16); /* it shares nothing with the barriers */
    for (int round = 0; round < 2 * BARRIERS; round++) {
        *buffer = 100 * round + self->rank;
        CHECK(barrier(release, &device, round % BARRIERS));
        for (int peer = 0; peer < self->nranks; peer++)
            CHECK(*(int *)lsa_pointer(window, peer) == 100 * round + peer);
        CHECK(barrier(release, &device, round % BARRIERS));
    }
    CHECK(NCCL(DevCommDestroy)(comm, &device) == ncclSuccess);
    REFUSED(NCCL(DevCommDestroy)(comm, &device), ncclInvalidArgument, "has been destroyed");
}

static void use_each_release(struct rank *self)
{
    ncclCommProperties_t properties = NCCL_COMM_PROPERTIES_INITIALIZER;
    ncclComm_t comm = join(self);
    ncclWindow_t windows[WINDOWS];
    struct bytes wanted = requirements_of(latest, NULL), kept;
    char *buffer, *pointer;

    REQUIRE(NCCL(CommQueryProperties)(comm, &properties) == ncclSuccess);
    CHECK(properties.deviceApiSupport && !properties.multimemSupport && !properties.ginType);
    REQUIRE(NCCL(MemAlloc)((void **)&buffer, 4096 * (size_t)WINDOWS) == ncclSuccess);
    NCCL(GroupStart)();
    for (size_t i = 0; i < WINDOWS; i++)
        NCCL(CommWindowRegister)
    (comm, buffer + 4096 * i, 4096, &windows[i], NCCL_WIN_COLL_SYMMETRIC);
    NCCL(DevCommCreate)(comm, &wanted, &kept);
    REQUIRE(NCCL(GroupEnd)() == ncclSuccess);
    ncclWindow_t last = windows[WINDOWS - 1];
    char *in_last = buffer + 4096 * (size_t)(WINDOWS - 1);
    CHECK(AT(int, last, 16) == self->rank && AT(int, last, 20) == self->rank);
    CHECK(NCCL(WinGetUserPtr)(comm, last, (void **)&pointer) == ncclSuccess && pointer == in_last);
    CHECK(NCCL(GetPeerDevicePointer)(last, 0, !self->rank, (void **)&pointer) == ncclSuccess &&
          pointer == lsa_pointer(last, !self->rank));
    for (size_t i = 0; i < LENGTH(releases); i++)
        use_release(self, comm, &releases[i], last, (int *)in_last);

    CHECK(NCCL(CommWindowDeregister)(comm, last) == ncclSuccess &&
          !find_window(latest, &kept, in_last));
    REFUSED(NCCL(CommWindowDeregister)(comm, last), ncclInvalidArgument, "has been deregistered");
    CHECK(barrier(latest, &kept, 0));
    CHECK(NCCL(CommDestroy)(comm) == ncclSuccess && NCCL(MemFree)(buffer) == ncclSuccess);
    AWAIT(!gpu_double_state()->pieces && !gpu_double_state()->reservations);
    CHECK(NCCL(DevCommDestroy)(comm, &kept) == ncclSuccess); /* as PyTorch does at exit */
}

TEST(nccl_device, each_release_finds_its_windows_barriers_and_resources)
{
    run_job("cuda", (struct job){ 3, .run = use_each_release });
}

TEST(nccl_device, each_release_does_so_on_hip)
{
    run_job("hip", (struct job){ 2, .run = use_each_release });
}

static void ask_for_too_much(struct rank *self)
{
    static const struct {
        size_t offset;
        int value;
        ncclResult_t result;
        const char *words;
    } cases[] = {
        { 12, 23300, ncclInvalidUsage, "does not know the device API of NCCL 2.33.0" },
        { 12, 22904, ncclInvalidUsage, "NCCL 2.29.4" },
        { 32, 1, ncclInvalidUsage, "no multimem" },
        { 40, -1, ncclInvalidArgument, "no negative count" },
        { 44, 1, ncclInvalidUsage, "no kernel-initiated networking" },
        { 72, 1, ncclInvalidUsage, "no kernel-initiated networking" },
        { 108, 1, ncclInvalidUsage, "no compute fabric transport" },
    };
    ncclComm_t comm = join(self);
    struct bytes wanted, device, node = { 0 };
    ncclWindow_t window;

    for (size_t i = 0; i < LENGTH(cases); i++) {
        wanted = requirements_of(latest, NULL);
        AT(int, &wanted, cases[i].offset) = cases[i].value;
        REFUSED(NCCL(DevCommCreate)(comm, &wanted, &device), cases[i].result, cases[i].words);
    }
    wanted = requirements_of(releases, NULL);
    AT(int, &wanted, 20) = 1;
    REFUSED(NCCL(DevCommCreate)(comm, &wanted, &device), ncclInvalidUsage, "NCCL 2.28.3");
    wanted = requirements_of(latest, &node);
    AT(size_t, &node, 8) = SIZE_MAX - 100;
    REFUSED(NCCL(DevCommCreate)(comm, &wanted, &device), ncclInvalidArgument, "up to 512 GiB");
    AT(void *, &node, 0) = &node;
    REFUSED(NCCL(DevCommCreate)(comm, &wanted, &device), ncclInvalidUsage, "more than 65536");

    /* A group that fails leaves nothing behind. */
    wanted = requirements_of(latest, NULL);
    NCCL(GroupStart)();
    CHECK(NCCL(DevCommCreate)(comm, &wanted, &device) == ncclSuccess);
    CHECK(NCCL(CommWindowRegister)(comm, NULL, 1, &window, 0) == ncclInvalidArgument);
    CHECK(NCCL(GroupEnd)() == ncclInvalidArgument && !gpu_double_state()->pieces);

    CHECK(NCCL(DevCommCreate)(comm, &wanted, &device) == ncclSuccess);
    CHECK(NCCL(CommWindowRegister)(comm, buffer_new(PLAIN, 1).base, 1, &window, 0) == ncclSuccess);
    CHECK(!lsa_pointer(window, 1));
    CHECK_HAS(test_log(), "take its buffer from ncclMemAlloc, at the same offset");
    CHECK(NCCL(CommDestroy)(comm) == ncclSuccess);
}

TEST(nccl_device, what_is_absent_or_unknown_is_refused_by_name)
{
    run_job("cuda", (struct job){ 2, .run = ask_for_too_much });
}

static void lose_a_rank(struct rank *self)
{
    ncclComm_t comm = join(self);
    struct bytes wanted = requirements_of(latest, NULL), device;
    _Atomic int *ready = (_Atomic int *)self->argument;
    ncclResult_t error;

    REQUIRE(NCCL(DevCommCreate)(comm, &wanted, &device) == ncclSuccess &&
            barrier(latest, &device, 0));
    ++*ready;
    AWAIT(*ready == self->nranks);
    if (self->rank == 1 && self->nranks == 3)
        raise(SIGKILL);
    if (self->rank == 1) {
        CHECK(NCCL(CommAbort)(comm) == ncclSuccess);
        return;
    }
    CHECK(!barrier(latest, &device, 0));
    CHECK(NCCL(CommGetAsyncError)(comm, &error) == ncclSuccess && error == ncclRemoteError);
    CHECK_HAS(NCCL(GetLastError)(comm), "rank 1");
    CHECK(NCCL(CommAbort)(comm) == ncclSuccess);
}

TEST(nccl_device, a_rank_that_dies_or_aborts_ends_the_wait_in_a_barrier_and_is_named)
{
    run_job("cuda", (struct job){ 2, .run = lose_a_rank, .argument = test_shared(sizeof(int)) });
    run_job("cuda", (struct job){ 3, .run = lose_a_rank, .argument = test_shared(sizeof(int)),
                                  .may_die = 2 });
}

TEST(nccl_device, one_thread_makes_them_for_ranks_that_do_not_block)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    struct bytes wanted = requirements_of(latest, NULL), devices[2];
    ncclComm_t comms[2];
    ncclWindow_t windows[2];
    ncclUniqueId id;
    ncclResult_t error;
    int *buffers[2];

    if (real_gpu())
        test_skip("it needs the double");
    gpu_choose("cuda");
    gpu_open_client();
    open_drop_in();
    config.blocking = 0;
    REQUIRE(client_bind(0) && NCCL(GetUniqueId)(&id) == ncclSuccess);
    for (int rank = 0; rank < 2; rank++)
        REQUIRE(NCCL(CommInitRankConfig)(&comms[rank], 2, id, rank, &config) == ncclInProgress);
    for (int step = 0; step < 3; step++) {
        for (int rank = 0; rank < 2; rank++)
            AWAIT(NCCL(CommGetAsyncError)(comms[rank], &error) == ncclSuccess &&
                  error == ncclSuccess);
        for (int rank = 0; rank < 2 && step == 0; rank++)
            REQUIRE(NCCL(MemAlloc)((void **)&buffers[rank], 4) == ncclSuccess &&
                    NCCL(CommWindowRegister)(comms[rank], buffers[rank], 4, &windows[rank], 0) ==
                        ncclInProgress);
        for (int rank = 0; rank < 2 && step == 1; rank++)
            REQUIRE(NCCL(DevCommCreate)(comms[rank], &wanted, &devices[rank]) == ncclInProgress);
    }
    *buffers[1] = 7;
    *resource(latest, &devices[0], 0, 1) = 9;
    CHECK(*(int *)lsa_pointer(windows[0], 1) == 7 && *resource(latest, &devices[1], 0, 1) == 9);
    for (int rank = 0; rank < 2; rank++)
        NCCL(CommAbort)(comms[rank]);
}
