/* With `deterministic`, a sum of inexact floats has the bits of a fold from rank 0 on. */
#include "base/hash.h"
#include "harness/job.h"

#define ORDERED "'deterministic': true, 'engine': {'message_bytes': '4K'}, "

static uint64_t input_of(weft_datatype type, int rank, size_t index)
{
    uint64_t bits = weft_hash_mix(weft_hash_mix(index + 1, (uint64_t)rank + 1), 3);
    return number_encode(type, (double)(int32_t)bits / (double)(1ULL << (22 + (bits >> 60))));
}

static size_t count_wrong(const struct rank *self, weft_datatype type, const char *result,
                          size_t first, size_t count)
{
    size_t wrong = 0;

    for (size_t at = 0; at < count; at++) {
        struct number_fold fold = { .type = type, .op = WEFT_SUM, .nranks = self->nranks };
        for (int rank = 0; rank < self->nranks; rank++)
            number_fold_add(&fold, input_of(type, rank, first + at), 0);
        wrong += memcmp(result + at * weft_type_size(type),
                        &(uint64_t){ number_fold_result(&fold) }, weft_type_size(type)) != 0;
    }
    return wrong;
}

static void sum_at_every_size(struct rank *self)
{
    static char send[4 * 60000];
    static char recv[4 * 60000];
    size_t *wrong = (size_t *)self->argument + self->rank;

    for (size_t count = 1, turn = 0; count * self->nranks < 60000; count *= 7, turn++) {
        weft_datatype type = turn % 3 == 2 ? WEFT_BFLOAT16 : WEFT_FLOAT32;
        size_t all = count * self->nranks;
        for (size_t at = 0; at < all; at++)
            memcpy(send + at * weft_type_size(type), &(uint64_t){ input_of(type, self->rank, at) },
                   weft_type_size(type));
        REQUIRE_OK(weft_all_reduce(send, recv, all, type, WEFT_SUM, self->comm, NULL));
        *wrong += count_wrong(self, type, recv, 0, all);
        REQUIRE_OK(weft_reduce_scatter(send, recv, count, type, WEFT_SUM, self->comm, NULL));
        *wrong += count_wrong(self, type, recv, count * self->rank, count);
        REQUIRE_OK(weft_reduce(send, recv, all, type, WEFT_SUM, 1, self->comm, NULL));
        *wrong += self->rank == 1 ? count_wrong(self, type, recv, 0, all) : 0;
    }
}

static void spread_over_hosts(struct rank *self)
{
    setenv("NCCL_HOSTID", test_format("%d", self->rank % 3), 1);
}

static size_t wrong_with(int nranks, const char *settings, bool on_hosts)
{
    size_t *wrong = test_shared(nranks * sizeof(*wrong));

    job_run((struct job){ .nranks = nranks,
                          .settings = settings,
                          .run = sum_at_every_size,
                          .argument = wrong,
                          .prepare = on_hosts ? spread_over_hosts : NULL });
    for (int rank = 1; rank < nranks; rank++)
        *wrong += wrong[rank];
    return *wrong;
}

TEST(deterministic, f19_the_bits_depend_on_no_size_transport_or_placement)
{
    for (int nranks = 5; nranks <= 11; nranks += 6) {
        CHECK(wrong_with(nranks, "{" ORDERED "'coll': {'select': 'dda'}}", false) == 0);
        CHECK(wrong_with(nranks, "{" ORDERED "'coll': {'select': 'plan'}}", false) == 0);
        CHECK(wrong_with(nranks, "{" ORDERED "'coll': {'plan': {'direct_max_ranks': 0}}}", true) ==
              0);
    }
    CHECK(wrong_with(5, NULL, true) > 0); /* or the inputs would prove nothing */
}
