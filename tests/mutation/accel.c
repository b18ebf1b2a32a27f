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
        { "keeps only bfloat16's precision in fp32", "weft_as_float(bits);",
          "weft_as_float(bits & 0xffff0000);", "jobs_are_right", "float32" },
        { "loses the last bit of fp32", "weft_as_float(bits);", "weft_as_float(bits & ~1);",
          "jobs_are_right", "float32" },
        { "works fp64 in fp32", "result = worked == WEFT_FLOAT32 ? (float)result : result;",
          "result = (float)result;", "jobs_are_right", "float64" },
        { "rounds narrow floats at every step",
          "result = worked == WEFT_FLOAT32 ? (float)result : result;",
          "result = decode(call->type, encode(call->type, result));", "jobs_are_right", "float" },
        { "scales by a scalar of low precision", ": decode(type, operand->scalar);",
          ": decode(WEFT_BFLOAT16, encode(WEFT_BFLOAT16, decode(type, operand->scalar)));",
          "jobs_are_right", "pre_mul_sum" },
        { "compares floats as bfloat16", "value > result :",
          "value > result + __builtin_fabs(result) / 512 :", "jobs_are_right", "max" },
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

TEST(mutation, perf_finds_the_loss_of_one_bit_in_every_type_and_operator)
{
    static const struct mutant mutant = {
        .bug = "clears the last bit of each operand",
        .original = "    return bits;\n}\n\nstatic int64_t with_sign",
        .replacement = "    return bits & ~1UL;\n}\n\nstatic int64_t with_sign",
    };
    size_t rows = 0;

    mutant_build("examples/accel_scalar/accel_scalar.c", &mutant, 1);
    struct command_result result =
        test_run("WEFT_COMPONENT_PATH=%s/1 WEFT_ACCEL=scalar $weft perf all_reduce -n 3 -d all -o "
                 "all -b 4K -e 4K --iters 1 -w 0 | awk '$1 == 4096 { print $3, $4, $9 }'",
                 test_scratch_dir());
    for (const char *row = result.out; *row; row = strchr(row, '\n') + 1, rows++)
        CHECKF(strncmp(strchr(row, '\n') - 2, " 0", 2) != 0, "it passes %.*s",
               (int)strcspn(row, "\n"), row);
    CHECKF(rows >= WEFT_NUM_TYPES * WEFT_NUM_OPS, "%zu rows: %s", rows, result.err);
}
