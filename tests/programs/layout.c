/* Chooses a program's ranks, where they run, their settings and their communicators. */
#include <string.h>

#include "programs/dice.h"
#include "programs/program.h"

static void add_setting(struct program *program, const char *member)
{
    size_t used = strlen(program->settings);

    snprintf(program->settings + used, sizeof(program->settings) - used, "%s%s", used ? ", " : "",
             member);
}

static void place_ranks(struct program *program, struct dice *dice)
{
    static const int drivers_per_process[] = { 1, 1, 1, 2, MOST_RANKS, MOST_RANKS };
    static const int hosts[] = { 1, 1, 1, 2, 2, 3, MOST_RANKS };
    int ranks_per_driver = chance(dice, 15) ? 2 : 1;
    int per_process = drivers_per_process[pick(dice, LENGTH(drivers_per_process))];
    int nhosts = hosts[pick(dice, LENGTH(hosts))];
    bool is_interleaved = chance(dice, 30);

    for (int rank = 0; rank < program->nranks; rank++) {
        struct place *place = &program->places[rank];
        place->driver = rank / ranks_per_driver;
        place->process = place->driver / per_process;
        place->host = is_interleaved ? rank % nhosts : rank * nhosts / program->nranks;
        place->device = program->shares_gpu ? 0 : rank;
        program->ndrivers = place->driver + 1;
        program->nprocesses = place->process + 1;
    }
}

/* The devices of the verbs double reach only each other, within one process. */
static void choose_nets(struct program *program, struct dice *dice)
{
    static const char *const verbs[] = { "\"net\": {\"select\": \"ib\"}",
                                         "\"net\": {\"select\": \"ibcast\"}",
                                         "\"net\": {\"select\": [\"shm\", \"ib\"]}" };
    const char *over_verbs = verbs[pick(dice, LENGTH(verbs))];
    bool only_tcp = chance(dice, 15);

    program->uses_verbs = chance(dice, 40) && program->nprocesses == 1 && program->nranks <= 6 &&
                          has_feature(program, FEATURE_VERBS);
    if (program->uses_verbs)
        add_setting(program, over_verbs);
    else if (only_tcp)
        add_setting(program, "\"net\": {\"select\": \"tcp\"}");
    else
        add_setting(program, "\"net\": {\"select\": [\"shm\", \"tcp\"]}");
    program->has_shm = strstr(program->settings, "shm");
}

static void choose_settings(struct program *program, struct dice *dice)
{
    char blocks[64];

    if (chance(dice, 25))
        add_setting(program, "\"coll\": {\"select\": \"^dda\"}");
    if (chance(dice, 15))
        add_setting(program, "\"engine\": {\"message_bytes\": \"16K\"}");
    if (!program->gpu)
        return;
    if (chance(dice, 25)) {
        program->pins_fifos = chance(dice, 50);
        add_setting(program, program->pins_fifos ? "\"gpu\": {\"pinned_fifos\": true}"
                                                 : "\"gpu\": {\"always_stage\": true}");
    }
    /* Each block of the double is a thread that spins. */
    snprintf(blocks, sizeof(blocks), "\"accel\": {\"%s\": {\"max_blocks\": %d}}", program->gpu,
             1 + pick(dice, program->shares_gpu ? 2 : 3));
    if (!program->shares_gpu || chance(dice, 70))
        add_setting(program, blocks);
}

static void choose_communicators(struct program *program, struct dice *dice, int percent_on_gpu)
{
    program->ncomms = 1 + pick(dice, MOST_COMMS);
    for (int i = 0; i < program->ncomms; i++) {
        struct communicator *comm = &program->comms[i];
        for (int rank = 0; rank < program->nranks; rank++)
            comm->ranks[rank] = rank;
        if (i)
            shuffle(dice, comm->ranks, program->nranks);
        comm->size = !i || chance(dice, 60) ? program->nranks : 1 + pick(dice, program->nranks);
        comm->on_gpu = chance(dice, percent_on_gpu);
        comm->is_split = i && comm->on_gpu == program->comms[0].on_gpu && chance(dice, 50);
        comm->has_hook = !comm->on_gpu && chance(dice, 15);
    }
}

void generate_layout(struct program *program)
{
    static const int percents_on_gpu[] = { 0, 0, 0, 0, 100, 100, 50 };
    struct dice dice = dice_for(program->seed, 'L');
    int percent_on_gpu = percents_on_gpu[pick(&dice, LENGTH(percents_on_gpu))];

    if (!has_feature(program, FEATURE_GPU))
        percent_on_gpu = 0;
    else if (!has_feature(program, FEATURE_HOST))
        percent_on_gpu = 100;
    if (percent_on_gpu) {
        program->gpu = chance(&dice, 75) ? "cuda" : "hip";
        program->shares_gpu = chance(&dice, 40) && strcmp(program->gpu, "cuda") == 0;
        program->nranks = 2 + pick(&dice, 3);
    } else {
        program->nranks = 2 + pick(&dice, chance(&dice, 25) ? MOST_RANKS - 1 : 4);
    }
    program->is_blocking = chance(&dice, 88);
    place_ranks(program, &dice);
    choose_nets(program, &dice);
    choose_settings(program, &dice);
    choose_communicators(program, &dice, percent_on_gpu);
    program->has_signals = chance(&dice, 30) && has_feature(program, FEATURE_SIGNALS);
}
