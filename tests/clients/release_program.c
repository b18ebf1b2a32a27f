/*
 * Built with the first release's headers. It passes each of their sized structures to the library.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft/coll.h>
#include <weft/inspect.h>
#include <weft/instance.h>

#define RANKS 2
#define EXPECT(condition)                                                                          \
    (failures += !(condition) && printf("line %d: %s\n", __LINE__, weft_get_last_error(NULL)))

static int failures;

static void run_job(void)
{
    static const float in[RANKS][RANKS] = { { 1, 2 }, { 10, 20 } };
    float sums[RANKS][RANKS] = { { 0 } };
    float swapped[RANKS][RANKS] = { { 0 } };
    float sent[RANKS] = { 0 };
    weft_config config = WEFT_CONFIG_INITIALIZER;
    weft_comm *comms[RANKS] = { NULL };
    weft_unique_id id;

    config.device = WEFT_DEVICE_HOST;
    EXPECT(weft_get_unique_id(&id) == WEFT_OK);
    weft_group_start();
    for (int rank = 0; rank < RANKS; rank++)
        weft_comm_init_rank_config(&comms[rank], RANKS, id, rank, &config);
    EXPECT(weft_group_end() == WEFT_OK);

    weft_group_start();
    for (int rank = 0; rank < RANKS; rank++) {
        weft_all_reduce(in[rank], sums[rank], RANKS, WEFT_FLOAT32, WEFT_SUM, comms[rank], NULL);
        weft_all_to_all(in[rank], swapped[rank], 1, WEFT_FLOAT32, comms[rank], NULL);
        weft_send(in[rank], 1, WEFT_FLOAT32, !rank, comms[rank], NULL);
        weft_recv(&sent[rank], 1, WEFT_FLOAT32, !rank, comms[rank], NULL);
    }
    EXPECT(weft_group_end() == WEFT_OK);
    for (int rank = 0; rank < RANKS; rank++) {
        EXPECT(sums[rank][0] == 11 && sums[rank][1] == 22);
        EXPECT(swapped[rank][0] == in[0][rank] && swapped[rank][1] == in[1][rank]);
        EXPECT(sent[rank] == in[!rank][0]);
        EXPECT(weft_comm_destroy(comms[rank]) == WEFT_OK);
    }
}

static void ask(int collective, const char *wanted)
{
    struct weft_question question = { .size = sizeof(question),
                                      .collective = collective,
                                      .type = WEFT_FLOAT32,
                                      .bytes = 1024,
                                      .nranks = 4,
                                      .nhosts = 1,
                                      .on_host = 1 };
    char *json = NULL;

    EXPECT(weft_inspect_choice(&question, &json) == WEFT_OK && strstr(json, wanted));
    free(json);
}

static void open_component(void)
{
    struct weft_instance *instance = NULL;

    EXPECT(weft_instance_open("coll", "plan", NULL, &instance) == WEFT_OK &&
           strcmp(instance->component->name, "plan") == 0 &&
           ((const struct weft_coll_ops *)instance->ops)->plan);
    weft_instance_close(instance);
}

int main(void)
{
    run_job();
    ask(WEFT_ALL_TO_ALL, "\"dda\"");
    ask(WEFT_QUESTION_SEND_RECV, "\"shm\"");
    open_component();
    return failures != 0;
}
