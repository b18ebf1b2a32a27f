#include "exec/gpu/compile/kept_program.h"

weft_status weft_program_keep(const struct weft_builder *builder, struct weft_pinned_pool *pool,
                              struct weft_kept_program **kept)
{
    size_t net_bytes = builder->net.count * sizeof(struct weft_net_operand);
    size_t bytes = builder->program.bytes;
    bool is_pinned = bytes > WEFT_PROGRAM_INLINE_BYTES;
    struct weft_kept_program *made = malloc(sizeof(*made) + net_bytes + (is_pinned ? 0 : bytes));

    if (!made)
        return weft_fail_memory();
    *made = (struct weft_kept_program){ .references = 1,
                                        .pool = pool,
                                        .program = builder->program,
                                        .blocks = builder->blocks,
                                        .net_order = builder->net_order,
                                        .net_count = builder->net.count };
    weft_status status =
        is_pinned ? weft_pinned_take(pool, bytes, (void **)&made->pinned_code) : WEFT_OK;
    if (status != WEFT_OK) {
        free(made);
        return status;
    }
    made->code = is_pinned ? made->pinned_code : (uint32_t *)(made->net + made->net_count);
    weft_builder_write(builder, made->code);
    if (net_bytes)
        memcpy(made->net, builder->net.items, net_bytes);
    *kept = made;
    return WEFT_OK;
}

void weft_program_release(struct weft_kept_program *kept)
{
    while (kept && --kept->references == 0) {
        struct weft_kept_program *next_pass = kept->next_pass;
        weft_pinned_give(kept->pool, kept->pinned_code, kept->program.bytes);
        free(kept);
        kept = next_pass;
    }
}
