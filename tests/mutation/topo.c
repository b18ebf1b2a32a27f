/* Bugs that a vendor might write into a topo component. */
#include "mutation/mutation.h"

TEST(mutation, verify_finds_each_bug_in_a_topo)
{
    static const struct mutant mutants[] = {
        { "gives no port to ranks beyond the ports", "rank % survey->nports : 0", "rank : 0",
          "ports_that_exist", "a count of 0" },
        { "counts ports from 1", "chosen[nics->count++] = port;",
          "chosen[nics->count++] = port + 1;", "ports_that_exist", "does not exist" },
        { "answers from one buffer", "int *chosen = survey->chosen;", "static int chosen[64];",
          "independent", "another survey" },
        { "deals ports in the order of asking", "int *chosen = survey->chosen;",
          "static int turn; int *chosen = survey->chosen; rank = turn++ % survey->job->nranks;",
          "independent", "different ports" },
        { "allows P2P one way", "reach->direct = survey->flat->config->p2p;",
          "reach->direct = rank < peer;", "p2p_and_gdr", "disagree on P2P" },
        { "gives GDR to any port", "has_gpu && job->ports[port].gdr", "has_gpu", "p2p_and_gdr",
          "which has none" },
        { "fuses what the net cannot", "leader[port] = port;", "leader[port] = 0;", "groups",
          "the net cannot" },
        { "describes in a form of its own", "\"],\\n\\\"nic_nodes\\\": [\"",
          "\"],\\n\\\"nics\\\": [\"", "description", "needs the array \"nic_nodes\"" },
        { "names the wrong nodes as ports", "1 + port);", "port);", "description", "not \"port\"" },
        { "does not escape a name", "*c < ' ' || *c == '\"' || *c == '\\\\'", "*c < ' '",
          "description", "no JSON object" },
        { "ignores the file", "if (job->file)", "if (false)", "file", "succeeds" },
        { "keeps its surveys", ".release = free,", ".release = (void (*)(void *))getpid,",
          "nothing_behind", "bytes of heap behind" },
    };

    mutants_are_found("examples/topo_flat/topo_flat.c", mutants, LENGTH(mutants));
}
