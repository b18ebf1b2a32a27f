# Reads assembly for either make, and prints a line for each kernel: its accesses, fences and waits.
/^[a-z_]+: .*@|\.entry/ { name = /\.entry/ ? $NF : $1; sub(/[:(].*/, "", name); printf "\n%s:", name }

function say(word) { if (word != last || word != "wait") printf " %s", word; last = word }

$1 ~ /^(global|flat)_(load|store)/ { say(($1 ~ /load/ ? "load" : "store") (/sc0 sc1|glc/ ? ".sys" : "")) }
$1 ~ /^buffer_|^s_barrier/ { say($1 (/sc0 sc1/ ? ".sys" : "")) }
$1 == "s_waitcnt" && /vmcnt\(0\)/ { say("wait") }

$1 ~ /^(ld|st|fence|bar)\./ && $1 !~ /param/ { gsub(/\.global|\.v2|\.[bu]64|;/, "", $1); say($1) }

END { print "" }
