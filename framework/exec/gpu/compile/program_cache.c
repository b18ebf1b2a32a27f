#include "exec/gpu/compile/program_cache.h"

#include "base/hash.h"

static uint64_t flags_of(const struct weft_exposure *exposure)
{
    return (uint64_t)exposure->to_process << 2 | (uint64_t)exposure->to_net[0] << 1 |
           exposure->to_net[1];
}

/* Buffers that have been checked lie apart, or in the one way that is in place. */
static bool is_in_place(const struct weft_task *task)
{
    struct weft_blocks blocks = weft_call_blocks(&task->call, &task->comm->layout);
    size_t bytes = task->call.count * weft_type_size(task->call.type);
    uintptr_t send = (uintptr_t)task->call.send;
    uintptr_t recv = (uintptr_t)task->call.recv;

    return send == recv || (send < recv + blocks.recv * bytes && recv < send + blocks.send * bytes);
}

/* Not its address, which a later window may have again. */
static uint64_t number_of(const struct weft_window *window)
{
    return window ? window->number : UINT64_MAX;
}

static struct weft_program_key key_of(const struct weft_task *task,
                                      const struct weft_exposure exposures[2])
{
    const struct weft_call *call = &task->call;

    return (struct weft_program_key){ {
        (uintptr_t)task->choice,
        call->count,
        (uint64_t)call->root << 32 | (uint64_t)call->max_blocks << 16 | (uint64_t)call->type << 12 |
            (uint64_t)call->op << 8 | flags_of(&exposures[0]) << 4 | flags_of(&exposures[1]),
        is_in_place(task) ? (uintptr_t)call->send - (uintptr_t)call->recv : UINT64_MAX / 2,
        number_of(exposures[0].window),
        number_of(exposures[1].window),
    } };
}

static weft_status compile_passes(struct weft_plan_compiler *compiler, const struct weft_task *task,
                                  const struct weft_fifos *fifos,
                                  const struct weft_exposure exposures[2],
                                  struct weft_builder *builder, struct weft_pinned_pool *pool,
                                  struct weft_kept_program **first)
{
    struct weft_kept_program **next = first;

    *first = NULL;
    for (size_t number = 0;; number++) {
        weft_status status = weft_compile_plan(compiler, task, fifos, exposures, number, builder);
        if (status == WEFT_OK)
            status = weft_program_keep(builder, pool, next);
        if (status != WEFT_OK) {
            weft_program_release(*first);
            return status;
        }
        if (!weft_plan_has_next_pass(&compiler->pass.kept))
            return WEFT_OK;
        next = &(*next)->next_pass;
    }
}

weft_status weft_program_for(struct weft_program_cache *cache, const struct weft_task *task,
                             const struct weft_fifos *fifos, struct weft_builder *builder,
                             struct weft_pinned_pool *pool, struct weft_kept_program **program)
{
    const struct weft_exposure exposures[] = { weft_exposure_of(task, fifos, true),
                                               weft_exposure_of(task, fifos, false) };
    struct weft_program_key key = key_of(task, exposures);
    uint64_t hash = 0;

    for (size_t i = 0; i < WEFT_LENGTH(key.words); i++)
        hash = weft_hash_mix(hash, key.words[i]);
    struct weft_cached_program *entry = &cache->entries[(hash >> 32) % WEFT_CACHED_PROGRAMS];
    if (entry->program && memcmp(&entry->key, &key, sizeof(key)) == 0) {
        *program = entry->program;
        entry->program->references++;
        return WEFT_OK;
    }
    weft_status status =
        compile_passes(&cache->compiler, task, fifos, exposures, builder, pool, program);
    if (status != WEFT_OK ||
        weft_collective_is_uneven(task->call.collective)) /* its counts seldom recur */
        return status;
    weft_program_release(entry->program);
    *entry = (struct weft_cached_program){ key, *program };
    entry->program->references++;
    return WEFT_OK;
}

void weft_program_cache_free(struct weft_program_cache *cache)
{
    for (size_t i = 0; i < WEFT_CACHED_PROGRAMS; i++)
        weft_program_release(cache->entries[i].program);
    weft_plan_compiler_free(&cache->compiler);
}
