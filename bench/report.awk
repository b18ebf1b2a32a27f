# Sums up the JSON of versus-mpi, which has an object per line. With several files, a
# size counts with its lowest speed-up. -v title=TEXT names it, and -v svg=FILE also plots it.

function member(name) {
    if (!match($0, "\"" name "\": \"?[a-z_0-9.]+"))
        return ""
    value = substr($0, RSTART + length(name) + 4, RLENGTH - length(name) - 4)
    sub(/"/, "", value)
    return value
}

function x(bytes) { return 50 + 24 * (log(bytes) / log(2) - 6) }
function y(ratio) { return 270 - 55 * (log(ratio) / log(2) + 1) }

function draw_axes(    tick) {
    print "<svg xmlns='http://www.w3.org/2000/svg' width='780' height='310' font-family='sans-serif' font-size='12'>" >svg
    print "<rect width='780' height='310' fill='white'/><text x='50' y='18'>Speed-up by bytes per rank: " title "</text>" >svg
    for (tick = 0.5; tick <= 8; tick *= 2)
        printf "<path d='M50 %dH530' stroke='%s'/><text x='20' y='%d'>%g</text>\n", y(tick), tick == 1 ? "black" : "#ddd", y(tick) + 4, tick >svg
    split("64 1K 16K 256K 4M 64M", labels)
    for (tick = 1; tick <= 6; tick++)
        printf "<text x='%d' y='295' text-anchor='middle'>%s</text>\n", x(4 * 16 ^ tick), labels[tick] >svg
}

BEGIN { split("malloc mem_alloc", kinds) }

{
    peer = member("mpi_us")
    for (kind = 1; peer != "" && kind <= 2; kind++) {
        if (member(kinds[kind] "_us") == "")
            continue
        row = member("collective") ", " kinds[kind]
        bytes = member("bytes")
        ratio = peer / member(kinds[kind] "_us")
        if (!(row in sizes))
            rows[++count] = row
        if (!((row, bytes) in best))
            size[row, ++sizes[row]] = bytes
        if (!((row, bytes) in best) || ratio < best[row, bytes])
            best[row, bytes] = ratio
    }
}

END {
    print title
    split("#1b6ca8 #d1495b #2e8b57 #b8860b #6a4c93", colors)
    if (svg)
        draw_axes()
    for (r = 1; r <= count; r++) {
        row = rows[r]
        sum = lowest = 0
        points = ""
        for (i = 1; i <= sizes[row]; i++) {
            ratio = best[row, size[row, i]]
            sum += log(ratio)
            points = points sprintf(" %d,%d", x(size[row, i]), y(ratio))
            if (!lowest || ratio < best[row, lowest])
                lowest = size[row, i]
        }
        printf "  %-26s geometric mean %5.2f, lowest %5.2f at %d B\n", row, exp(sum / sizes[row]), best[row, lowest], lowest
        style = "fill='none' stroke-width='2' stroke='" colors[int((r + 1) / 2)] (r % 2 ? "'" : "' stroke-dasharray='5 3'")
        if (svg)
            printf "<polyline points='%s' %s/><path d='M550 %dh25' %s/><text x='582' y='%d'>%s</text>\n", points, style, 30 + 20 * r, style, 34 + 20 * r, row >svg
    }
    if (svg)
        print "</svg>" >svg
}
