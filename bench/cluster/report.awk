# Sums up the rows of cluster-bench as Markdown. A cell's speed-up is NCCL's best time over Weft's.
# For each pattern and layout it gives their geometric mean over the sizes, and the lowest.
# -v cells=1 lists every cell instead.

function add(group, value) {
    logs[group] += log(value)
    if (!counts[group]++ || value < lowest[group]) {
        lowest[group] = value
        lowest_cell[group] = cell
    }
    if (value > highest[group])
        highest[group] = value
}

function mean(group) { return exp(logs[group] / counts[group]) }

function sum_up(title, group) {
    if (counts[group])
        printf "%s: %.2f over %d cells, from %.2f (%s) to %.2f\n", title, mean(group), counts[group],
            lowest[group], lowest_cell[group], highest[group]
}

$10 == "WRONG" { wrong = wrong "\nWrong result: " $0 }

$10 == "right" {
    cell = $1 " " $2 " " $3
    if (!($1 in is_seen))
        layouts[++nlayouts] = $1
    if (!($2 in is_seen))
        patterns[++npatterns] = $2
    is_seen[$1] = is_seen[$2] = 1
    if ($4 == "weft") {
        order[++ncells] = cell
        weft[cell] = $5
        rate[cell] = $7
    } else if (!(cell in nccl) || $5 < nccl[cell]) {
        nccl[cell] = $5
        nccl_rate[cell] = $7
    }
}

END {
    for (c = 1; c <= ncells; c++) {
        cell = order[c]
        if (!(cell in nccl))
            continue
        split(cell, part, " ")
        ratio = nccl[cell] / weft[cell]
        if (cells)
            printf "%-7s %-19s %10d %9.1f %9.1f %5.2f\n", part[1], part[2], part[3], weft[cell], nccl[cell], ratio
        add(part[1] SUBSEP part[2], ratio)
        add("all", ratio)
        behind += ratio < 0.95
        if (part[1] == "8x1" && part[2] ~ /^all_reduce/ && part[3] <= 256 * 1024)
            add("short", ratio)
        if (part[3] >= 64 * 2 ^ 20) {
            add("weft rate", rate[cell])
            add("nccl rate", nccl_rate[cell])
        }
    }
    if (cells)
        exit
    head = "| Pattern |"
    rule = "|---|"
    for (l = 1; l <= nlayouts; l++) {
        head = head " " layouts[l] " |"
        rule = rule "---|"
    }
    print head "\n" rule
    for (p = 1; p <= npatterns; p++) {
        line = "| " patterns[p] " |"
        for (l = 1; l <= nlayouts; l++) {
            group = layouts[l] SUBSEP patterns[p]
            line = line (counts[group] ? sprintf(" %.2f (%.2f) |", mean(group), lowest[group]) : " - |")
        }
        print line
    }
    print ""
    sum_up("Speed-up", "all")
    print "Cells below 0.95: " behind + 0
    sum_up("All-reduce on 8x1, up to 256 KiB", "short")
    sum_up("Weft's share of the NICs' rate, from 64 MiB", "weft rate")
    sum_up("NCCL's", "nccl rate")
    if (wrong) {
        print wrong
        exit 1
    }
}
