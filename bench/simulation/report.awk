# Sums up the rows of weft-simulation as a Markdown table. For each layout and pattern it gives the
# worst time over the lower bound, below 256 MiB and from there on, and the range of `weft explain`
# over the simulated time.

function keep_most(name, value) {
    if (!((row, name) in most) || value > most[row, name])
        most[row, name] = value
}

function shown(name, sign) {
    return (row, name) in most ? sprintf("%.2f", sign * most[row, name]) : "-"
}

{
    row = $1 " | " $2
    if (!(row in is_seen))
        rows[++nrows] = row
    is_seen[row] = 1
    if ($5 ~ /nan/) {
        skipped = skipped "\n  " $1 " " $2 " " $3
        next
    }
    keep_most($3 < 256 * 2 ^ 20 ? "short" : "long", $7 + 0)
    keep_most("over", $9 + 0)
    keep_most("under", -$9)
}

END {
    print "| Layout | Pattern | Over the bound | From 256 MiB | Predicted |\n|---|---|---|---|---|"
    for (r = 1; r <= nrows; r++) {
        row = rows[r]
        print "| " row " | " shown("short", 1) " | " shown("long", 1) " | " shown("under", -1) " to " shown("over", 1) " |"
    }
    if (skipped)
        print "\nToo large to simulate without -x:" skipped
}
