#include <pthread.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/hash.h"
#include "bed/bed.h"
#include "json_text.h"

#define ARENAS BED_EACH_OWN

struct player {
    struct rank rank;
    int device;
    weft_stream streams[BED_STREAMS];
    struct arena arenas[ARENAS]; /* on a GPU */
    weft_window *window;
    struct guarded_trial trials[BED_MAX_CALLS];
    weft_stream chosen[BED_MAX_CALLS];
    void *graph;
};

static const struct bed_layout *layout;
static struct bed_step step;
static struct player players[BED_MAX_RANKS];
static int player_count;

static void (*each_does)(struct player *player);

static void *play_part(void *argument)
{
    struct player *player = argument;

    REQUIRE(!layout->gpu || player_count == 1 || client_bind(player->device));
    each_does(player);
    return NULL;
}

static void each(void (*does)(struct player *player), bool at_once)
{
    pthread_t threads[BED_MAX_RANKS];
    int count = player_count;

    each_does = does;
    for (int i = 0; i < count; i++)
        if (at_once && count > 1)
            REQUIRE(pthread_create(&threads[i], NULL, play_part, &players[i]) == 0);
        else
            play_part(&players[i]);
    for (int i = 0; i < count && at_once && count > 1; i++)
        pthread_join(threads[i], NULL);
}

static void settle(weft_status status)
{
    REQUIRE(status == WEFT_OK || (layout->non_blocking && status == WEFT_IN_PROGRESS));
    for (int i = 0; i < player_count; i++) {
        while (weft_comm_get_async_error(players[i].rank.comm, &status) == WEFT_OK &&
               status == WEFT_IN_PROGRESS)
            weft_sleep(1e-3);
        REQUIRE_OK(status);
    }
}

static void create(struct player *player)
{
    weft_config config = WEFT_CONFIG_INITIALIZER;

    config.settings = layout->settings;
    config.blocking = !layout->non_blocking;
    config.device = layout->gpu ? WEFT_DEVICE_CURRENT : WEFT_DEVICE_HOST;
    REQUIRE(!layout->gpu || client_bind(player->device));
    for (int i = 0; i < BED_STREAMS; i++)
        REQUIRE(layout->gpu ? client_stream(&player->streams[i])
                            : weft_stream_create(&player->streams[i]) == WEFT_OK);
    for (int i = 0; layout->gpu && i < ARENAS; i++) {
        struct arena *arena = &player->arenas[i];
        arena->bytes = layout->arena_bytes;
        REQUIRE(client_alloc(CLIENT_PINNED, arena->bytes, (void **)&arena->mirror));
        REQUIRE(i == BED_SHARED ? weft_mem_alloc((void **)&arena->base, arena->bytes) == WEFT_OK
                                : client_alloc(i == BED_MANAGED ? CLIENT_MANAGED : CLIENT_DEVICE,
                                               arena->bytes, (void **)&arena->base));
    }
    REQUIRE_OK(weft_comm_init_rank_config(&player->rank.comm, player->rank.nranks, player->rank.id,
                                          player->rank.rank, &config));
}

static void register_window(struct player *player)
{
    const struct arena *arena = &player->arenas[BED_SHARED];

    REQUIRE_OK(weft_comm_window_register(player->rank.comm, arena->base, arena->bytes,
                                         &player->window, WEFT_WINDOW_SYMMETRIC));
    json_object *facts = job_inspect(player->rank.comm);
    number_fp8_is_fnuz = flag_of(json_object_object_get(facts, "accel"), "fp8_is_fnuz");
    json_object_put(facts);
}

static size_t own_choice(const struct player *player, uint64_t seed, int what, size_t choices)
{
    return (weft_hash_mix(weft_hash_mix(seed, player->rank.rank), what + 1) >> 16) % choices;
}

static void mirror(struct player *player, bool to_device)
{
    for (int i = 0; layout->gpu && i < ARENAS; i++) {
        const struct arena *arena = &player->arenas[i];
        REQUIRE(client_copy(to_device ? arena->base : arena->mirror,
                            to_device ? arena->mirror : arena->base, arena->used,
                            player->streams[0]));
    }
    REQUIRE(!layout->gpu || client_synchronize(player->streams[0]));
}

static void prepare(struct player *player)
{
    for (int i = 0; i < ARENAS; i++)
        player->arenas[i].used = 0;
    for (int i = 0; i < step.count; i++) {
        struct bed_call call = step.calls[i];
        if (step.ranks_differ) {
            call.skew =
                own_choice(player, call.seed, 0, 2) ? own_choice(player, call.seed, 1, 9) : 0;
            call.stream = own_choice(player, call.seed, 2, BED_STREAMS);
            call.in_place = call.kind == TRIAL_ALL_TO_ALLV ? call.in_place
                                                           : own_choice(player, call.seed, 3, 2);
        }
        call.memory =
            call.memory == BED_EACH_OWN ? own_choice(player, call.seed, 4, 2) : call.memory;
        player->chosen[i] = call.stream == 0 && step.null_stream && player_count == 1
                                ? NULL
                                : player->streams[call.stream];
        player->trials[i] = (struct guarded_trial){
            .trial = { call.kind, call.type, call.op, call.root, call.count, call.in_place,
                       call.seed },
            .mem_alloc = call.memory == BED_SHARED,
            .skew = call.skew,
            .late_scalar = call.device_scalar,
            .arena = layout->gpu ? &player->arenas[call.memory] : NULL,
        };
        guarded_begin(&player->trials[i], &player->rank);
    }
    mirror(player, true);
}

static void begin_capture(struct player *player)
{
    REQUIRE(client_begin_capture(player->streams[0]));
    for (int i = 1; i < BED_STREAMS; i++)
        REQUIRE(client_order(player->streams[0], player->streams[i]));
}

static void end_capture(struct player *player)
{
    for (int i = 1; i < BED_STREAMS; i++)
        REQUIRE(client_order(player->streams[i], player->streams[0]));
    REQUIRE(client_end_capture(player->streams[0], &player->graph));
}

static void replay(struct player *player)
{
    REQUIRE(client_replay(player->graph, player->streams[0]));
}

static void make_calls(struct player *first, int count)
{
    bool grouped =
        step.ranks_differ ? own_choice(first, step.calls->seed, 5, 3) == 0 : step.grouped;

    /* A group runs its sends and receives last, so on a GPU all ranks must group alike. */
    grouped = layout->gpu ? step.grouped : grouped;
    if (step.ranks_differ && own_choice(first, step.calls->seed, 6, 16) == 0)
        weft_sleep(3e-3);
    if (grouped)
        REQUIRE_OK(weft_group_start());
    for (int i = 0; i < step.count; i++)
        for (struct player *player = first; player < first + count; player++)
            REQUIRE_OK(trial_call(&player->trials[i].trial, player->chosen[i]));
    if (grouped)
        REQUIRE_OK(weft_group_end());
}

static void make_own_calls(struct player *player)
{
    make_calls(player, 1);
}

static void finish(struct player *player)
{
    for (int i = 0; i < BED_STREAMS; i++)
        REQUIRE(layout->gpu ? client_synchronize(player->streams[i])
                            : weft_stream_synchronize(player->streams[i]) == WEFT_OK);
    REQUIRE(!layout->gpu || !step.null_stream || client_synchronize(NULL));
}

static void validate(struct player *player)
{
    const struct trial *first = &player->trials->trial;

    mirror(player, false);
    for (size_t at = 0; at < MIN((size_t)bed_filters()->print_values, trial_recv_bytes(first));
         at++)
        printf("%s%02x", at ? " " : "\n     output: ", (unsigned char)first->recv[at]);
    for (int i = 0; i < step.count; i++)
        if (!guarded_end(&player->trials[i]))
            test_stop();
    if (*step.algorithm)
        CHECK_HAS(job_last_algorithm(player->rank.comm), step.algorithm);
}

static void play_step(void)
{
    bool is_long = step.count > 10;

    /* A graph runs twice, the second time on inputs that it has not seen. */
    for (int run = 0; run < 1 + step.graph; run++) {
        for (int i = 0;
             i < step.count && !step.ranks_differ && step.calls[i].memory != BED_EACH_OWN; i++)
            step.calls[i].seed += 4 * run;
        each(prepare, is_long);
        if (step.graph && !run)
            each(begin_capture, false);
        if (!step.graph && bed_filters()->multithread)
            each(make_own_calls, true);
        else if (!run)
            make_calls(players, player_count);
        if (step.graph && !run)
            each(end_capture, false);
        if (step.graph)
            each(replay, false);
        each(finish, false);
        settle(WEFT_OK);
        each(validate, is_long);
    }
    for (int i = 0; step.graph && i < player_count; i++)
        REQUIRE(client_destroy_graph(players[i].graph));
}

static void finalize(struct player *player)
{
    weft_status status = weft_comm_finalize(player->rank.comm);
    CHECK(status == WEFT_OK || (layout->non_blocking && status == WEFT_IN_PROGRESS));
}

static void destroy(struct player *player)
{
    CHECK_STATUS(weft_comm_window_deregister(player->rank.comm, player->window), WEFT_OK);
    CHECK_STATUS(weft_comm_destroy(player->rank.comm), WEFT_OK);
    for (int i = 0; !layout->gpu && i < BED_STREAMS; i++)
        CHECK_STATUS(weft_stream_destroy(player->streams[i]), WEFT_OK);
    CHECK_STATUS(weft_mem_free(player->arenas[BED_SHARED].base), WEFT_OK);
}

void bed_serve(struct rank *child)
{
    const struct bed *bed = child->argument;

    layout = &bed->layout;
    for (int i = 0; i < layout->children; i++) {
        close(bed->pipes[i][1]);
        if (i != child->rank)
            close(bed->pipes[i][0]);
    }
    if (layout->hosts)
        setenv("NCCL_HOSTID", test_format("host%d", child->rank * layout->hosts / layout->children),
               1);
    int devices = layout->gpu ? gpu_open_client() : 1;
    for (player_count = 0; player_count < layout->ranks_per_child; player_count++) {
        int rank = child->rank * layout->ranks_per_child + player_count;
        players[player_count].rank =
            (struct rank){ .rank = rank, .nranks = bed->nranks, .id = child->id };
        players[player_count].device = rank / layout->ranks_per_device % devices;
    }
    weft_group_start();
    each(create, false);
    settle(weft_group_end());
    if (layout->gpu) {
        weft_group_start();
        each(register_window, false);
        settle(weft_group_end());
    }

    FILE *steps = fdopen(bed->pipes[child->rank][0], "r");
    while (fread(&step, offsetof(struct bed_step, calls), 1, steps) &&
           fread(step.calls, sizeof(*step.calls), step.count, steps))
        play_step();
    fclose(steps);
    each(finalize, false);
    settle(WEFT_OK);
    each(destroy, false);
}
