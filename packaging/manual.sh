#!/bin/sh
# usage: manual.sh WEFT 1|5   prints weft(1) from the command's help, or weft.json(5) from its parameters
set -eu
weft=$1
verbatim() { echo .nf && sed 's/\\/\\e/g; s/^/\\\&/' && echo .fi; }

if [ "$2" = 1 ]; then
    printf '.TH WEFT 1\n.SH NAME\nweft \\- run, measure and inspect collective communication\n.SH SYNOPSIS\n'
    "$weft" --help | verbatim
    for command in $("$weft" --help | awk '/^  / { print $1 }'); do
        echo ".SH weft $command"
        "$weft" "$command" --help | verbatim
    done
else
    printf '.TH WEFT.JSON 5\n.SH NAME\nweft.json \\- the settings of Weft\n.SH DESCRIPTION\n'
    echo 'Weft reads /etc/weft/config.json, the files of /etc/weft/config.d, and then those that'
    echo 'WEFT_CONFIG names, joined by colons; the later wins. The dots of a key'
    echo 'stand for nested objects, and the variable WEFT_A_B overrides the key a.b.'
    env -i "$weft" info --markdown | awk -F ' *[|] *' 'NR > 2 { gsub(/`/, ""); printf ".TP\n.B %s\n\\&%s Takes %s; the default is %s.\n", $2, $5, $4, $3 }'
fi
