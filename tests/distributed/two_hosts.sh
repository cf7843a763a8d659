#!/bin/bash
# Runs a command on the first of two hosts, 10.77.0.1 and 10.77.0.2: network namespaces joined by
# a veth pair, each with its own name and /dev/shm. `$ON_SECOND HOST COMMAND` acts as ssh does.
# Start it under `unshare --user --map-root-user --net --uts --mount`.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

unshare --net --uts --mount sleep 600 &
second=$!
ON_SECOND=$(mktemp)
names=$(mktemp)
printf '127.0.0.1 localhost\n10.77.0.1 host1\n10.77.0.2 host2\n' > "$names"
trap 'kill $second; rm "$ON_SECOND" "$names"' EXIT
until [[ $(< /proc/$second/comm) == sleep ]]; do sleep 0.05; done
printf '#!/bin/sh\nshift\nexec nsenter -t %s -n -u -m --wd="$PWD" sh -c "$*"\n' $second > "$ON_SECOND"
chmod +x "$ON_SECOND"
export ON_SECOND

set_up() {
    echo "hostname host$1 && mount -t tmpfs tmpfs /dev/shm && ip link set lo up &&
        mount --bind $names /etc/hosts &&
        ip address add 10.77.0.$1/24 dev wire$1 && ip link set wire$1 up"
}
ip link add wire1 type veth peer name wire2 netns $second
"$ON_SECOND" host2 "$(set_up 2)"
sh -c "$(set_up 1)"
bash -c "$1"
