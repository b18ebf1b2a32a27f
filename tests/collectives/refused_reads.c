/* process_vm_readv works when the communicator is made, and fails later or for one buffer. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "harness/job.h"

#define MEMFD_SECRET 447 /* on every architecture; the headers before Linux 5.14 lack it */

static void refuse_own_reads(void)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
              &(struct sock_fprog){ LENGTH(filter), filter }) != 0)
        test_skip("there is no seccomp here");
}

static void lose_the_right_to_read(struct rank *self)
{
    struct guarded_trial guarded = { .trial = *(const struct trial *)self->argument };

    job_try(self, guarded);
    if (self->rank < 2)
        refuse_own_reads();
    for (guarded.trial.seed = 1; guarded.trial.seed < 4; guarded.trial.seed++)
        job_try(self, guarded);
}

TEST(refused_reads, the_call_ends_right_and_each_owner_warns_once)
{
    static const struct trial trials[] = {
        { TRIAL_ALL_REDUCE, WEFT_FLOAT32, .count = 300007, .in_place = true },
        { TRIAL_REDUCE_SCATTER, WEFT_INT32, .count = 100003 },
        { TRIAL_ALL_TO_ALL, WEFT_INT32, .count = 200003 },
        { TRIAL_ALL_GATHER, WEFT_INT32, .count = 200003, .in_place = true },
    };

    for (size_t i = 0; i < LENGTH(trials); i++) {
        job_run((struct job){
            .nranks = 3,
            .run = lose_the_right_to_read,
            .argument = &trials[i],
            .settings = "{'coll': {'dda': {'adapt': false, 'single_copy_min': '64K'}}}" });
        CHECKF(test_count(test_log(), "can no longer read") == 3 * (i + 1), "%s", test_log());
    }
}

#define SECRET_COUNT ((size_t)1 << 18)

static int *secret_memory(size_t bytes)
{
    int fd = (int)syscall(MEMFD_SECRET, 0);

    if (fd < 0 || ftruncate(fd, (off_t)bytes) != 0)
        return NULL;
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    return memory == MAP_FAILED ? NULL : memory;
}

static void reduce_from_secret_memory(struct rank *self)
{
    struct trial trial = { TRIAL_ALL_REDUCE,   WEFT_INT32,         .count = SECRET_COUNT,
                           .comm = self->comm, .rank = self->rank, .nranks = self->nranks };

    for (; trial.seed < 4; trial.seed++) {
        char *buffers[2] = { (char *)secret_memory(trial_send_bytes(&trial)),
                             (char *)secret_memory(trial_send_bytes(&trial)) };
        REQUIRE(buffers[0] && buffers[1]);
        trial.in_place = trial.seed % 2;
        trial_place(&trial, buffers[0], buffers[1]);
        for (int call = 0; call < 2; call++) {
            trial_fill(&trial);
            REQUIRE_OK(trial_call(&trial, NULL));
            CHECK(trial_count_wrong(&trial) == 0);
        }
        for (int i = 0; i < 2; i++)
            munmap(buffers[i], trial_send_bytes(&trial));
    }
}

#define BY_SYSTEM_CALL "{'coll': {'dda': {'adapt': false, 'single_copy_min': '64K'}}}"

TEST(refused_reads, memory_that_the_kernel_will_not_read_gives_the_sum_and_no_warning)
{
    static const char *const settings[] = {
        BY_SYSTEM_CALL, NULL, "{'coll': {'select': 'plan'}}",
        "{'coll': {'select': 'plan'}, 'net': {'select': 'tcp'}}"
    };

    if (!secret_memory(4096))
        test_skip("this kernel has no memfd_secret");
    for (size_t i = 0; i < LENGTH(settings); i++)
        job_run(
            (struct job){ .nranks = 3, .run = reduce_from_secret_memory, .settings = settings[i] });
    CHECKF(!*test_log(), "%s", test_log());
}

static void *reduce_and_exit(void *rank)
{
    struct rank *self = rank;

    for (uint64_t seed = 0; seed < 3; seed++, weft_sleep(0.05))
        job_try(self, (struct guarded_trial){
                          .trial = { .type = WEFT_INT32, .count = SECRET_COUNT, .seed = seed } });
    REQUIRE_OK(weft_comm_destroy(self->comm));
    _exit(EXIT_SUCCESS);
}

static void leave_it_to_another_thread(struct rank *self)
{
    static struct rank kept;
    pthread_t thread;

    kept = *self;
    REQUIRE(pthread_create(&thread, NULL, reduce_and_exit, &kept) == 0);
    pthread_exit(NULL);
}

/* The kernel finds no memory for a process whose first thread has ended. */
TEST(refused_reads, a_rank_may_outlive_its_main_thread)
{
    job_run(
        (struct job){ .nranks = 2, .run = leave_it_to_another_thread, .settings = BY_SYSTEM_CALL });
}

static void send_from_a_short_buffer(struct rank *self)
{
    size_t block = SECRET_COUNT * sizeof(int);
    char *buffers =
        mmap(NULL, 4 * block, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    REQUIRE(buffers != MAP_FAILED);
    if (self->rank == 0)
        REQUIRE(mprotect(buffers + block + block / 2, block / 2, PROT_NONE) == 0);
    CHECK(weft_all_to_all(buffers, buffers + 2 * block, SECRET_COUNT, WEFT_INT32, self->comm,
                          NULL) != WEFT_OK);
    CHECK_HAS(weft_get_last_error(self->comm), "as large as the call says");
}

TEST(refused_reads, an_input_that_is_too_short_is_an_error_and_no_crash)
{
    job_run(
        (struct job){ .nranks = 2, .run = send_from_a_short_buffer, .settings = BY_SYSTEM_CALL });
}
