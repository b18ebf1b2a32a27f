#include <weft/range_tree.h>

#include "harness/harness.h"

#define RANGES 500
#define SPACE 4000

static char space[2 * SPACE];

/* Ranges that overlap and share starts come and go, and each answer is that of a plain search. */
TEST(range_tree, finds_a_covering_range_exactly_when_there_is_one)
{
    static struct weft_range_node nodes[RANGES];
    static bool is_in[RANGES];
    struct weft_range_node *tree = NULL;
    unsigned seed = 1;

    for (int turn = 0; turn < 20000; turn++) {
        int index = rand_r(&seed) % RANGES;
        if (is_in[index])
            weft_range_remove(&tree, &nodes[index]);
        else
            weft_range_add(&tree, &nodes[index], space + rand_r(&seed) % SPACE,
                           1 + (size_t)rand_r(&seed) % 60);
        is_in[index] = !is_in[index];

        const char *data = space + rand_r(&seed) % SPACE;
        size_t bytes = (size_t)rand_r(&seed) % 30;
        uintptr_t furthest = 0;
        for (int i = 0; i < RANGES; i++)
            if (is_in[i] && nodes[i].start <= (uintptr_t)data && nodes[i].end > furthest)
                furthest = nodes[i].end;
        const struct weft_range_node *found = weft_range_covering(tree, data, bytes);
        bool is_covered = furthest > (uintptr_t)data && furthest >= (uintptr_t)data + bytes;
        REQUIRE(found ? is_covered && is_in[found - nodes] && found->start <= (uintptr_t)data &&
                            found->end == furthest
                      : !is_covered);
    }
}
