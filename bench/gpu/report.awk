# Sums up the JSON of versus-nccl, which has an object per line, as Markdown tables of speed-ups over
# NCCL: the geometric mean over sizes, and the lowest. -v svg=FILE also plots the default's.

function member(name,    value) {
    if (!match($0, "\"" name "\": \"?[a-z_0-9.]+"))
        return ""
    value = substr($0, RSTART + length(name) + 4, RLENGTH - length(name) - 4)
    sub(/"/, "", value)
    return value
}

function add(row, column, peer, own,    ratio) {
    if (member(own) == "")
        return
    ratio = member(peer) / member(own)
    logs[row, column] += log(ratio)
    if (!counts[row, column]++ || ratio < lowest[row, column])
        lowest[row, column] = ratio
}

function cell(row, column) {
    if (!counts[row, column])
        return "-"
    if (counts[row, column] == 1)
        return sprintf("%.2f", lowest[row, column])
    return sprintf("%.2f (%.2f)", exp(logs[row, column] / counts[row, column]), lowest[row, column])
}

function x(panel, bytes) { return 40 + 290 * (panel - 1) + 15 * (log(bytes) / log(2) - 10) }
function y(ratio) { return 280 - 48 * (log(ratio) / log(2) + 1) }

function draw_axes(panel,    tick, labels) {
    printf "<text x='%d' y='34'>%d ranks</text>\n", x(panel, 1024), panels[panel] >svg
    for (tick = 0.5; tick <= 16; tick *= 2)
        printf "<path d='M%d %dh255' stroke='%s'/><text x='%d' y='%d' text-anchor='end'>%g</text>\n",
            x(panel, 1024), y(tick), tick == 1 ? "black" : "#ddd", x(panel, 1024) - 4, y(tick) + 4, tick >svg
    for (tick = split("1K 32K 1M 32M", labels); tick; tick--)
        printf "<text x='%d' y='298' text-anchor='middle'>%s</text>\n", x(panel, 32 * 32 ^ tick), labels[tick] >svg
}

function draw(    colors, panel, p, legend) {
    split("#1b6ca8 #d1495b #2e8b57 #b8860b #6a4c93 #00a6a6 #555555 #e07b00", colors)
    legend = x(npanels + 1, 1024) - 20
    printf "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='310' font-family='sans-serif' font-size='12'>\n", legend + 130 >svg
    print "<rect width='100%' height='100%' fill='white'/><text x='40' y='16'>Speed-up over NCCL by bytes per rank, on one GPU</text>" >svg
    for (panel = 1; panel <= npanels; panel++)
        draw_axes(panel)
    for (p = 1; p <= npatterns; p++) {
        for (panel = 1; panel <= npanels; panel++)
            printf "<polyline points='%s' fill='none' stroke-width='2' stroke='%s'/>\n", points[panel, patterns[p]], colors[p] >svg
        printf "<text x='%d' y='%d' fill='%s'>%s</text>\n", legend, 40 + 20 * p, colors[p], patterns[p] >svg
    }
    print "</svg>" >svg
}

BEGIN { ncolumns = split("Default|Staged|Plans|Plans, staged|Eager|Host time|After quiet", titles, "|") }

member("nccl_us") != "" {
    pattern = member("collective")
    row = member("ranks") " | " pattern
    if (!(row in is_seen))
        rows[++nrows] = row
    if (!(pattern in is_seen))
        patterns[++npatterns] = pattern
    if (panels[npanels] != member("ranks"))
        panels[++npanels] = member("ranks")
    is_seen[row] = is_seen[pattern] = 1
    add(row, 1, "nccl_us", "default_us")
    add(row, 2, "nccl_us", "staged_us")
    add(row, 3, "nccl_us", "plan_us")
    add(row, 4, "nccl_us", "plan_staged_us")
    add(row, 5, "nccl_eager_us", "default_eager_us")
    add(row, 6, "nccl_host_us", "default_host_us")
    add(row, 7, "nccl_quiet_us", "default_quiet_us")
    points[npanels, pattern] = points[npanels, pattern] \
        sprintf(" %d,%d", x(npanels, member("bytes")), y(member("nccl_us") / member("default_us")))
}

END {
    head = "| Ranks | Pattern |"
    rule = "|---|---|"
    for (c = 1; c <= ncolumns; c++) {
        head = head " " titles[c] " |"
        rule = rule "---|"
    }
    print head "\n" rule
    for (r = 1; r <= nrows; r++) {
        line = "| " rows[r] " |"
        for (c = 1; c <= ncolumns; c++)
            line = line " " cell(rows[r], c) " |"
        print line
    }
    if (svg)
        draw()
}
