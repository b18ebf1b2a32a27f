#include "select/algorithm_list.h"

#include <ctype.h>
#include <strings.h>

#include "base/array.h"
#include "base/error.h"
#include "loader/tuning.h"

#define ENTRY_BYTES 512

static const char *const collectives[WEFT_NUM_COLLECTIVES] = {
    "allreduce", "allgather",  "reducescatter",  "alltoall", "alltoallv",
    "broadcast", "reduce",     "gather",         "scatter",  "barrier",
    "sendrecv",  "allgatherv", "reducescatterv", "gatherv",  "scatterv",
};

/* An offer is known by its own name, and by NCCL's for the same pattern. */
static const struct {
    const char *theirs, *ours;
} synonyms[] = {
    { "ring_simple", "ring" }, { "ring", "chain" },         { "ring_simple", "chain" },
    { "tree_simple", "tree" }, { "pat", "bruck" },          { "pat", "halving" },
    { "pat_simple", "bruck" }, { "pat_simple", "halving" },
};

/* The collective that an entry names before its colon, -1 if it has no colon, or else -2. */
static int collective_of(const char *entry)
{
    char name[ENTRY_BYTES];
    size_t length = 0;

    if (!strchr(entry, ':'))
        return -1;
    for (; *entry != ':'; entry++)
        if (isalpha((unsigned char)*entry))
            name[length++] = *entry;
    name[length] = '\0';
    for (int i = 0; i < WEFT_NUM_COLLECTIVES; i++)
        if (strcasecmp(name, collectives[i]) == 0)
            return i;
    return -2;
}

/* The names that the last entry for @p collective gives. */
static void names_for(const char *list, enum weft_collective collective, char names[ENTRY_BYTES])
{
    bool nccl_has_algorithms =
        (weft_collective_reduces(collective) && !weft_collective_is_uneven(collective)) ||
        collective == WEFT_ALL_GATHER || collective == WEFT_BROADCAST;
    char entry[ENTRY_BYTES];

    *names = '\0';
    while (weft_next_item(&list, ';', entry, sizeof(entry))) {
        int named = collective_of(entry);
        const char *rest = named == -1 ? entry : strchr(entry, ':') + 1;
        if (named == (int)collective || (named == -1 && nccl_has_algorithms))
            weft_next_item(&rest, ';', names, ENTRY_BYTES);
    }
}

static bool is_called(const struct weft_offer *offer, const char *name)
{
    for (size_t i = 0; i < WEFT_LENGTH(synonyms); i++)
        if (strcasecmp(name, synonyms[i].theirs) == 0 && strcmp(offer->name, synonyms[i].ours) == 0)
            return true;
    return strcasecmp(name, offer->name) == 0;
}

enum weft_standing weft_standing_of(const char *list, const struct weft_offer *offer)
{
    char names[ENTRY_BYTES];
    char name[64];

    names_for(list, (enum weft_collective)weft_offer_row(offer), names);
    bool excludes = *names == '^';
    for (const char *rest = names + excludes; weft_next_item(&rest, ',', name, sizeof(name));)
        if (is_called(offer, name))
            return excludes ? WEFT_LEFT_OUT : WEFT_ASKED_FOR;
    return WEFT_UNMENTIONED;
}

bool weft_algorithms_asked(const char *list, enum weft_collective collective)
{
    char names[ENTRY_BYTES];

    names_for(list, collective, names);
    return *names && *names != '^';
}

weft_status weft_algorithms_check(const char *list, const char *place)
{
    char entry[ENTRY_BYTES];

    for (bool is_first = true; weft_next_item(&list, ';', entry, sizeof(entry)); is_first = false)
        if (collective_of(entry) < (is_first ? -1 : 0))
            return weft_fail(WEFT_INVALID_USAGE, 0,
                             "%s: \"%.60s\" does not start with a collective and a colon; write a "
                             "list of algorithms like ring,tree;allreduce:^ring",
                             place, entry);
    return WEFT_OK;
}

weft_status weft_algorithms_check_setting(const struct weft_runtime *runtime)
{
    const struct weft_setting *setting = weft_settings_find(&runtime->settings, "algorithms");
    return weft_algorithms_check(setting->text, weft_setting_place(setting));
}
