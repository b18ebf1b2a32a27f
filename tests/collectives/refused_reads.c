/* process_vm_readv works when the communicator is made, and is refused later. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "harness/job.h"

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
