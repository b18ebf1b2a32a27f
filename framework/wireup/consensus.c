#include "wireup/consensus.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/descriptors.h"

#define TICK_SECONDS 0.05

/* What the leader answers a report with: this, and then the survivors or the text of an error. */
struct ruling {
    uint32_t status;
    int32_t count;
};

static bool is_gone(struct weft_wireup *wireup, int rank)
{
    return weft_is_gone(weft_control_presence(wireup->control, rank));
}

static int find_leader(struct weft_wireup *wireup)
{
    int rank = 0;

    while (rank < wireup->setup.rank && is_gone(wireup, rank))
        rank++;
    /* Every rank connects to the leader, which may be dialing it too. */
    if (rank == wireup->setup.rank)
        weft_make_room_for_descriptors(2 * wireup->setup.nranks);
    return rank;
}

static weft_status check(struct weft_wireup *wireup, int awaited)
{
    char text[WEFT_MESSAGE_BYTES];

    if (!is_gone(wireup, wireup->setup.rank) || weft_wireup_is_cancelled(wireup))
        return weft_wireup_check_deadline(wireup, awaited);
    weft_control_describe(wireup->control, wireup->setup.rank, text);
    return weft_fail(WEFT_REMOTE_ERROR, 0, "%s", text);
}

static bool is_decided(struct weft_wireup *wireup, enum weft_tag tag)
{
    return (tag == WEFT_TAG_VOTE || tag == WEFT_TAG_VOTE_AGAIN) &&
           weft_control_decide(wireup->control, WEFT_UNDECIDED) != WEFT_UNDECIDED;
}

/* *mail stays NULL if @p peer goes first, or if a vote has been decided. */
static weft_status await_mail(struct weft_wireup *wireup, int peer, enum weft_tag tag,
                              struct weft_frame **mail)
{
    double since = weft_now();
    bool watches_all = false;

    for (;;) {
        uint64_t seen = weft_control_events(wireup->control);
        bool has_gone = is_gone(wireup, peer);
        *mail = weft_control_receive(wireup->control, peer, tag, 0);
        if (*mail || has_gone || is_decided(wireup, tag))
            return WEFT_OK;
        weft_status status = check(wireup, peer);
        if (status != WEFT_OK)
            return status;
        /* Silent hosts then use up their time together. */
        if (peer > wireup->setup.rank && !watches_all && weft_now() - since > TICK_SECONDS) {
            for (int rank = peer; rank < wireup->setup.nranks; rank++)
                weft_control_watch(wireup->control, rank);
            watches_all = true;
        }
        weft_control_wait(wireup->control, seen, TICK_SECONDS);
    }
}

/* The ranks below some number that are gone from here, but may be going on elsewhere. */
struct doubted {
    int count, lowest;
    bool may_be_explained; /* word of a death or a goodbye may yet come */
};

static struct doubted find_doubted(struct weft_wireup *wireup, int nranks)
{
    struct doubted doubted = { .lowest = -1 };

    for (int rank = nranks; rank-- > 0;) {
        if (!weft_control_is_in_doubt(wireup->control, rank))
            continue;
        doubted.count++;
        doubted.lowest = rank;
        doubted.may_be_explained |= weft_control_presence(wireup->control, rank) == WEFT_ABSENT;
    }
    return doubted;
}

/* Of two sides of a split, each has the other in doubt. So only one passes this, at its leader. */
static bool has_quorum(const struct weft_wireup *wireup, int here, struct doubted doubted)
{
    return here > doubted.count || (here == doubted.count && wireup->setup.rank < doubted.lowest);
}

static weft_status check_quorum(struct weft_wireup *wireup, int survivors)
{
    struct doubted doubted;
    char text[WEFT_MESSAGE_BYTES];

    for (;;) {
        uint64_t seen = weft_control_events(wireup->control);
        doubted = find_doubted(wireup, wireup->setup.nranks);
        weft_status status = check(wireup, -1);
        if (status != WEFT_OK || has_quorum(wireup, survivors, doubted))
            return status;
        if (!doubted.may_be_explained)
            break;
        weft_control_wait(wireup->control, seen, TICK_SECONDS);
    }
    weft_control_describe(wireup->control, doubted.lowest, text);
    return weft_fail(
        WEFT_REMOTE_ERROR, 0,
        "the %d rank%s on this side may not go on, since the %d that cannot be reached "
        "may be doing so; %s",
        survivors, survivors == 1 ? "" : "s", doubted.count, text);
}

static weft_status collect_reports(struct weft_wireup *wireup, struct weft_survivor *all,
                                   int *count)
{
    weft_status status = WEFT_OK;
    struct weft_frame *mail;
    int reported = 1;

    for (int rank = wireup->setup.rank + 1; rank < wireup->setup.nranks && status == WEFT_OK;
         rank++) {
        status = await_mail(wireup, rank, WEFT_TAG_REPORT, &mail);
        if (mail && mail->header.bytes == sizeof(all->member)) {
            all[reported].rank = rank;
            memcpy(&all[reported++].member, mail->data, sizeof(all->member));
        }
        free(mail);
    }
    *count = 1;
    for (int i = 1; i < reported; i++)
        if (!is_gone(wireup, all[i].rank))
            all[(*count)++] = all[i];
    return status == WEFT_OK ? check_quorum(wireup, *count) : status;
}

static weft_status lead(struct weft_wireup *wireup, const struct weft_member *own,
                        struct weft_survivor **survivors, int *count)
{
    size_t room = (size_t)wireup->setup.nranks * sizeof(**survivors) + WEFT_MESSAGE_BYTES;
    struct ruling *ruling = calloc(1, sizeof(*ruling) + room);

    if (!ruling)
        return weft_fail_memory();
    struct weft_survivor *all = (struct weft_survivor *)(ruling + 1);
    *all = (struct weft_survivor){ .rank = wireup->setup.rank, .member = *own };
    weft_status status = collect_reports(wireup, all, count);
    size_t bytes = (size_t)*count * sizeof(*all);

    *ruling = (struct ruling){ status, *count };
    /* Ahead of the survivors' goodbyes, which another side would take for leaving the job. */
    if (status == WEFT_OK)
        weft_control_give_up_doubted(wireup->control);
    else
        bytes = (size_t)snprintf((char *)all, WEFT_MESSAGE_BYTES, "%s", weft_error_text());
    /* A leader that has been aborted or given up only leaves, and the next one takes over. */
    bool rules = status == WEFT_OK ||
                 (!weft_wireup_is_cancelled(wireup) && !is_gone(wireup, wireup->setup.rank));
    for (int rank = wireup->setup.rank + 1; rules && rank < wireup->setup.nranks; rank++) {
        weft_status sent = weft_control_send(wireup->control, rank, WEFT_FRAME_MAIL,
                                             WEFT_TAG_RULING, ruling, sizeof(*ruling) + bytes);
        status = status == WEFT_OK ? sent : status;
    }
    if (status == WEFT_OK)
        *survivors = memmove(ruling, all, bytes);
    else
        free(ruling);
    return status;
}

static bool are_rising_ranks(const struct weft_survivor *survivors, int count, int nranks)
{
    for (int i = 1; i < count; i++)
        if (survivors[i].rank <= survivors[i - 1].rank)
            return false;
    return survivors[0].rank >= 0 && survivors[count - 1].rank < nranks;
}

static weft_status read_ruling(const struct weft_frame *mail, int nranks,
                               struct weft_survivor **survivors, int *count)
{
    struct ruling ruling = { WEFT_OK, 0 };

    if (mail->header.bytes >= sizeof(ruling))
        memcpy(&ruling, mail->data, sizeof(ruling));
    if (ruling.status != WEFT_OK)
        return weft_fail(weft_status_from_peer(ruling.status), 0, "%s",
                         mail->data + sizeof(ruling));
    size_t bytes = (size_t)ruling.count * sizeof(**survivors);
    if (ruling.count < 1 || mail->header.bytes != sizeof(ruling) + bytes ||
        !are_rising_ranks((const void *)(mail->data + sizeof(ruling)), ruling.count, nranks))
        return weft_fail(WEFT_INTERNAL_ERROR, 0, "the list of survivors is damaged");
    *survivors = malloc(bytes);
    if (!*survivors)
        return weft_fail_memory();
    memcpy(*survivors, mail->data + sizeof(ruling), bytes);
    *count = ruling.count;
    return WEFT_OK;
}

weft_status weft_gather_survivors(struct weft_wireup *wireup, const struct weft_member *own,
                                  struct weft_survivor **survivors, int *count)
{
    int leader = find_leader(wireup);
    struct weft_frame *mail = NULL;

    *survivors = NULL;
    if (leader == wireup->setup.rank)
        return lead(wireup, own, survivors, count);
    weft_status status = weft_control_send(wireup->control, leader, WEFT_FRAME_MAIL,
                                           WEFT_TAG_REPORT, own, sizeof(*own));
    if (status == WEFT_OK)
        status = await_mail(wireup, leader, WEFT_TAG_RULING, &mail);
    if (status == WEFT_OK)
        status =
            mail ? read_ruling(mail, wireup->setup.nranks, survivors, count) : WEFT_IN_PROGRESS;
    free(mail);
    return status;
}

/*
 * The other side of a split may be rolling back, to go on in the old communicator. So a growth may
 * be committed only where the old members have their quorum. Newcomers do not know who those are.
 */
static bool may_commit(struct weft_wireup *wireup)
{
    if (wireup->origin) /* a subset's own quorum will decide: see weft_pass_on_doubts() */
        return true;
    if (!wireup->parent)
        return find_doubted(wireup, wireup->setup.nranks).count == 0;
    int members = wireup->parent->setup.nranks;
    int here = 0;
    for (int rank = 0; rank < members; rank++)
        here += !is_gone(wireup, rank);
    return has_quorum(wireup, here, find_doubted(wireup, members));
}

/*
 * A leader decides only what every living rank has voted for. Mixed votes first make all of them
 * vote no. So whichever ranks a dying leader has told, and even if those have left since, the next
 * leader comes to the same decision.
 */
static weft_status count_votes(struct weft_wireup *wireup, bool *vote)
{
    weft_status status = WEFT_OK;
    int counts[2] = { !*vote, *vote };
    struct weft_frame *mail;

    for (int rank = wireup->setup.rank + 1; rank < wireup->setup.nranks && status == WEFT_OK;
         rank++) {
        status = await_mail(wireup, rank, WEFT_TAG_VOTE, &mail);
        if (mail)
            counts[mail->data[0] != 0]++;
        free(mail);
    }
    if (status != WEFT_OK || is_decided(wireup, WEFT_TAG_VOTE))
        return status;
    if (!counts[true] || (!counts[false] && may_commit(wireup))) {
        weft_control_decide(wireup->control, *vote ? WEFT_COMMIT : WEFT_ROLL_BACK);
        return WEFT_OK;
    }
    *vote = false;
    for (int rank = wireup->setup.rank + 1; rank < wireup->setup.nranks && status == WEFT_OK;
         rank++)
        status =
            weft_control_send(wireup->control, rank, WEFT_FRAME_MAIL, WEFT_TAG_VOTE_AGAIN, NULL, 0);
    return status;
}

static weft_status cast_vote(struct weft_wireup *wireup, int leader, bool *vote)
{
    struct weft_frame *mail = NULL;

    weft_status status =
        weft_control_send(wireup->control, leader, WEFT_FRAME_MAIL, WEFT_TAG_VOTE, vote, 1);
    if (status == WEFT_OK)
        status = await_mail(wireup, leader, WEFT_TAG_VOTE_AGAIN, &mail);
    *vote &= !mail;
    free(mail);
    return status;
}

void weft_pass_on_doubts(const struct weft_wireup *failed, const int *old_ranks,
                         struct weft_wireup *old)
{
    int count = old_ranks ? failed->setup.nranks : old->setup.nranks;

    for (int rank = 0; failed->control && rank < count; rank++)
        if (weft_control_is_in_doubt(failed->control, rank))
            weft_control_doubt(old->control, old_ranks ? old_ranks[rank] : rank);
}

weft_status weft_agree_on_outcome(struct weft_wireup *wireup, weft_status status)
{
    char cause[WEFT_MESSAGE_BYTES];
    bool vote = status == WEFT_OK;
    weft_status voting = WEFT_OK;
    char nothing = 0;

    /* If a second round passes anywhere, the first has passed everywhere. */
    if (vote && (status = weft_wireup_all_gather(wireup, &nothing, &nothing, 0)) == WEFT_OK) {
        weft_control_decide(wireup->control, WEFT_COMMIT);
        return WEFT_OK;
    }
    snprintf(cause, sizeof(cause), "%s", weft_error_text());
    weft_control_fail(wireup->control, status);
    while (voting == WEFT_OK && !is_decided(wireup, WEFT_TAG_VOTE)) {
        int leader = find_leader(wireup);
        voting = leader == wireup->setup.rank ? count_votes(wireup, &vote)
                                              : cast_vote(wireup, leader, &vote);
    }
    if (weft_control_decide(wireup->control, WEFT_UNDECIDED) == WEFT_COMMIT)
        return WEFT_OK;
    return weft_fail(status, 0, "%s", cause);
}
