# Reads PTX, and prints its faults.
function fault(text) { faults[text]++ }

/\.entry/ { kernels++ }
{ instruction = $1 ~ /^@/ ? $2 : $1 }

instruction ~ /^(alloca|stacksave)/ { fault("has a dynamic stack") }
instruction ~ /^ld\.acquire/ && instruction !~ /\.sys\./ { fault("polls short of system scope") }
instruction ~ /^(ld|st)\.relaxed/ && instruction !~ /\.sys\.|shared/ { fault("has a flag short of system scope") }
instruction ~ /^(membar|fence\.sc)/ { fault("has a stronger fence than any protocol needs") }

# That cache never sees a peer's stores.
instruction ~ /^ld\.global\.nc/ { fault("loads through the read-only cache") }

# The one load that may come first is that of a long program, which the host wrote before the launch.
/_starts_early/ { name = $0; sub(/_starts_early.*/, "", name); sub(/.* /, "", name); starts_early[name] = 1 }
/\.entry/ {
    if (is_early)
        fault("starts early and never awaits the stream")
    name = $NF
    sub(/\(.*/, "", name)
    is_early = name in starts_early
    spare_loads = name ~ /^weft_run_/
}
instruction ~ /^griddepcontrol\.wait/ { is_early = 0 }
is_early && instruction ~ /^(ld|st|atom|red)\./ && instruction !~ /param|shared|local/ {
    if (instruction !~ /^ld\.volatile/ || spare_loads-- <= 0)
        fault("touches memory before it awaits the stream")
}

END {
    if (is_early)
        fault("starts early and never awaits the stream")
    if (!kernels)
        fault("has no kernel that can be read")
    for (text in faults)
        print image, text, "(" faults[text] ")"
}
