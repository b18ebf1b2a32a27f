# usage: awk -f compare.awk SIMULATION_ROWS BENCHMARK_ROWS
# Sets the simulated times beside those that bench/cluster has measured for Weft. -v cells=1 lists
# each cell that is more than 25% off.

NR == FNR {
    simulated[$1, $2, $3] = $5
    algorithm[$1, $2, $3] = $4
    next
}

$4 == "weft" && ($1, $2, $3) in simulated {
    ratio = simulated[$1, $2, $3] / $5
    cell = $1 " " $2 " " $3
    if (!count++ || ratio < lowest) {
        lowest = ratio
        lowest_cell = cell
    }
    if (ratio > highest) {
        highest = ratio
        highest_cell = cell
    }
    logs += log(ratio)
    squares += log(ratio) ^ 2
    if (ratio >= 0.75 && ratio <= 1.25)
        near++
    else if (cells)
        printf "%-36s %-12s simulated %8.1f measured %8.1f %5.2f\n", cell, algorithm[$1, $2, $3], simulated[$1, $2, $3], $5, ratio
}

END {
    if (!count) {
        print "The two have no cell in common."
        exit 1
    }
    printf "Simulated over measured: %d of %d cells within 25%%, geometric mean %.2f, typical error %.1f%%, ",
        near, count, exp(logs / count), 100 * (exp(sqrt(squares / count)) - 1)
    printf "from %.2f (%s) to %.2f (%s)\n", lowest, lowest_cell, highest, highest_cell
}
