#include "engine/engine.h"

weft_status weft_engine_create(int nranks, const weft_unique_id *id, int rank,
                               const weft_config *config, struct weft_comm **comm)
{
    struct weft_engine *engine = calloc(1, sizeof(*engine));
    if (!engine)
        return weft_fail_memory();

    weft_status status = weft_comm_create(nranks, id, rank, config, comm);
    if (status != WEFT_OK) {
        free(engine);
        return weft_while(status, "cannot create rank %d of %d", rank, nranks);
    }
    engine->references = 1;
    (*comm)->engine = engine;
    return WEFT_OK;
}

void weft_comm_release(struct weft_comm *comm)
{
    struct weft_engine *engine = comm->engine;

    if (atomic_fetch_sub_explicit(&engine->references, 1, memory_order_acq_rel) != 1)
        return;
    weft_comm_free(comm);
    weft_plan_runner_free(&engine->plans);
    weft_p2p_free(&engine->p2p);
    free(engine->user_ops.items);
    free(engine);
}

weft_status weft_comm_raise(struct weft_comm *comm)
{
    const struct weft_trouble *failure = &comm->health.failure;

    if (!atomic_exchange(&comm->engine->failure_logged, true))
        weft_log(WEFT_LOG_ERROR, "rank %d%s%s: %s", comm->layout.rank, *comm->name ? " of " : "",
                 comm->name, failure->text);
    return weft_error_adopt(weft_trouble_status(failure), failure->text);
}
