# Reads an AMD code object's header, notes and disassembly, and prints its faults.
function fault(text) { faults[text]++ }

# ROCm 6.2 loads up to version 5 of the code object, which is ABI version 3.
/ABI Version:/ && $3 != 3 { fault("is newer than ROCm 6.2 loads") }

# HIP gives a dynamic stack 1 KiB for each lane of the whole GPU. Scalars spill only to registers.
$1 == ".uses_dynamic_stack:" { kernels++; if ($2 != "false") fault("has a dynamic stack") }
$1 == ".private_segment_fixed_size:" && $2 != 0 { fault("keeps variables in memory") }
$1 == ".vgpr_spill_count:" && $2 != 0 { fault("spills registers") }

!/\/\/ [0-9A-F]+:/ { next }
{ at++; waits = $1 == "s_waitcnt" && /vmcnt\(0\)/ }

# Nothing that could be a flag, or lead to one, may come before the wait for a write-back.
waits { is_writing_back = 0 }
is_writing_back && $1 ~ /^(global|flat|buffer)_(store|atomic)|^s_(c?branch|setpc|swappc|endpgm)/ {
    fault("does not wait for a write-back")
    is_writing_back = 0
}
$1 == "buffer_wbl2" { is_writing_back = 1 }

image !~ /gfx90a/ && $1 ~ /^buffer_(wbl2|inv)$/ && !/sc0 sc1/ { fault("has a fence short of system scope") }

# The compiler waits after each volatile access, so a tile of LL lines would take four round trips.
waits && vector_at && at == vector_at + 1 { fault("waits for each line by itself") }
$1 ~ /^(global|flat)_(load|store)_dwordx4/ && /sc0 sc1|glc/ { vector_at = at }

# An acquire that came with a spin's load would empty the caches at every turn. A spin is
# known by the sleep beside it.
$1 ~ /_load_dword/ && /sc0 sc1|glc/ { poll_at = at }
$1 ~ /^buffer_inv/ && poll_at && at - poll_at < 4 { acquire_at = at }
$1 == "s_sleep" { sleep_at = at }
acquire_at && sleep_at && (at == acquire_at || at == sleep_at) && (acquire_at - sleep_at) ^ 2 < 100 {
    fault("invalidates the caches in a spin")
}

END {
    if (!kernels || !at)
        fault("has no kernel that can be read")
    for (text in faults)
        print image, text, "(" faults[text] ")"
}
