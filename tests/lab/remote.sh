#!/bin/sh
# usage: remote.sh HOST COMMAND...   What ssh would do, between the guests.
host=$1
shift
echo "$* 2>&1; exit" | busybox nc "$host" 7000
