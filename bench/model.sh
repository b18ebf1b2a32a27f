#!/usr/bin/env bash
# usage: model.sh WEFT RANKS HOSTS
# Forces each algorithm in turn, and sets its measured times beside those of `weft explain`.
# The hosts are this one under several names, so TCP over loopback joins them.
set -euo pipefail
weft=$1 ranks=$2 hosts=$3
sizes=(256 4096 65536 1048576 16777216)
export WEFT_SOCKET_IFNAME=lo
rules=$(mktemp)
trap 'rm -f "$rules"' EXIT

# Prints size, algorithm, microseconds, and whether Weft picks it.
predict() {
    local bytes
    for bytes in "${sizes[@]}"; do
        "$weft" explain "$1" --host --bytes "$bytes" --ranks "$ranks" --nodes "$hosts" |
            awk -v bytes="$bytes" '/predicted: / { print bytes, $2, $(NF - 1), $1 == "uses" }'
    done
}

# Prints size, algorithm and microseconds, for the sizes that the algorithm $2 takes.
measure() {
    echo "{\"tuning\": {\"forced\": {\"use\": \"$2\"}}}" >"$rules"
    # shellcheck disable=SC2016 # each rank's shell expands it
    WEFT_CONFIG=$rules mpirun --allow-run-as-root --mca oob_tcp_if_include lo -n "$ranks" --bind-to core \
        sh -c 'NCCL_HOSTID=$((OMPI_COMM_WORLD_RANK * $0 / OMPI_COMM_WORLD_SIZE)) exec "$@"' "$hosts" \
        "$weft" perf "$1" -b "${sizes[0]}" -e "${sizes[-1]}" -f 16 -w 5 --iters 20 -a 3 |
        awk -v forced="$2" '/^# [a-z]*\// { used = $2 } !/^#/ && NF && used == forced { print $1, used, $6 }'
}

for collective in all_reduce all_to_all all_gather reduce_scatter broadcast; do
    predictions=$(predict $collective)
    mapfile -t algorithms < <(cut -d' ' -f2 <<<"$predictions" | sort -u)
    for algorithm in "${algorithms[@]}"; do
        measure $collective "$algorithm"
    done | awk -v collective=$collective 'NR == FNR { us[$1, $2] = $3; next }
        ($1, $2) in us { print collective, $0, us[$1, $2] }' - <(echo "$predictions")
done | awk -v title="cost model, $ranks ranks on $hosts host(s)" '
    { printf "%-15s %9d B %-14s predicted %9.1f us, took %9.1f%s\n", $1, $2, $3, $4, $6, $5 ? ", picked" : ""
      error = $4 > $6 ? $4 / $6 : $6 / $4
      errors += log(error)
      close_enough += error <= 2
      if (!(($1, $2) in best) || $6 < best[$1, $2]) best[$1, $2] = $6
      if ($5) picked[$1, $2] = $6 }
    END { for (call in picked) {
              loss = picked[call] / best[call]
              losses += log(loss)
              worst = loss > worst ? loss : worst
              calls++
          }
          printf "%s: off by a factor of %.2f in the mean, %d of %d within 2; ", title, exp(errors / NR), close_enough, NR
          printf "the pick takes %.2f of the best time in the mean, %.2f at worst\n", exp(losses / calls), worst }'
