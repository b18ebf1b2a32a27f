/* Bugs that a vendor might write into an accel component. */
#include "mutation/mutation.h"

TEST(mutation, verify_finds_each_bug_in_an_accel)
{
    static const struct mutant mutants[] = {
        { "streams whole lines only", "memcpy(to, from, bytes);",
          "memcpy(to, from, streaming && bytes > 8 << 20 ? bytes & ~63UL : bytes);", "copies",
          "streaming copy" },
        { "copies past an unaligned end", "memcpy(to, from, bytes);",
          "memcpy(to, from, bytes + ((uintptr_t)to % 64 == 63));", "copies",
          "writes outside its range" },
        { "drops the end of a large reduction", "index < call->count;",
          "index < call->count - (call->count * size > 1 << 20);", "large_reductions", "element" },
        { "compares signed integers as unsigned", "is_signed ? with_sign(size, value)",
          "is_signed && size < 8 ? with_sign(size, value)", "reference_bits", "int64" },
        { "truncates to bfloat16", "weft_round_off(single, 16)", "single >> 16", "reference_bits",
          "bfloat16" },
        { "scales a partial result again", "call->op == WEFT_PRE_MUL_SUM && !operand->partial",
          "call->op == WEFT_PRE_MUL_SUM", "reference_bits", "pre_mul_sum" },
        { "divides by the operands", "with_sign(size, result) / call->nranks",
          "with_sign(size, result) / call->noperands", "reference_bits", "the avg of" },
        { "lets NaN win a maximum", "__builtin_isnan(result) ||", "", "reference_bits",
          "the max of" },
        { "uses an id again", "++last_id", "(uint64_t)fd", "ids_of_their_own",
          "an id is used again" },
        { "shares a range that runs past the end", " && bytes <= each->bytes - offset", "",
          "ids_of_their_own", "does not hold" },
        { "maps a copy", "mmap(NULL, shared->bytes, PROT_READ, MAP_SHARED, fd, 0)",
          "mmap(NULL, shared->bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_POPULATE, fd, 0)",
          "another_process", "after map()" },
        { "fails with no reason",
          "FAIL(WEFT_SYSTEM_ERROR, errno, \"cannot allocate %zu bytes\", bytes)",
          "WEFT_SYSTEM_ERROR", "impossible", "no reason" },
        { "keeps a descriptor", "close(found->fd);", "", "nothing_behind", "descriptors behind" },
    };

    mutants_are_found("examples/accel_scalar/accel_scalar.c", mutants, LENGTH(mutants));
}
