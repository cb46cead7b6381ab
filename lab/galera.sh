# LAB_DATABASE=galera: three nodes for Octavia's database, a proxy before them, and a second Octavia host.
# `lab` sources this file.

install_galera() { need_packages galera-4 haproxy; }

# Outside the namespaces. The first node starts from the seed, and the others get their data from it.
prepare_galera() {
    cp -a "$SEED/mysql" "$STATE/run/lab/galera1"
    echo 'safe_to_bootstrap: 1' >"$STATE/run/lab/galera1/grastate.dat"
    mkdir "$STATE"/run/{galera,lab/galera{2,3}}
    chown -R mysql: "$STATE"/run/{galera,lab/galera?}
}

# Inside, while `mysql` runs. Each database is left in one place only, so that nothing can read a stale copy.
boot_galera() {
    chmod +x /etc/galera/serves
    _start galera1
    mariadb -e 'drop database octavia'
    mariadb --socket=/run/galera/galera1.sock -e 'drop database keystone; drop database neutron'
    _start galera2 galera3
    sed -i '/^\[client\]/,$s|^socket.*|socket = /run/galera/any.sock|' /etc/mysql/my.cnf
    mkdir /run/octavia2
    cp -r /etc/octavia /etc/octavia2
    sed -i 's|@127.0.0.1/octavia|@127.0.0.1:3321/octavia|' /etc/octavia/octavia.conf
    sed -i 's|@127.0.0.1/octavia|@127.0.0.1:3322/octavia|' /etc/octavia2/octavia.conf
    _start proxy
}

# Not as root: the rsync daemon through which a node joins would then become `nobody`, and could not write.
run_galera_node() {
    local number=${1#galera} data=/run/lab/$1 position
    cd "$data"
    local server=(env TMPDIR=/run/galera PATH=/usr/sbin:/usr/bin setpriv --reuid=mysql --regid=mysql --clear-groups
        mariadbd --defaults-file=/etc/galera/node.cnf --datadir="$data" --socket="/run/galera/$1.sock"
        --port="331$number" --wsrep-node-name="$1" --wsrep-node-address="127.0.0.1:45${number}0"
        --wsrep-sst-receive-address="127.0.0.1:45${number}2")
    # A node that was killed has its position only in InnoDB's log. With that, it gets just what it has missed.
    if grep -qs '^seqno: *-1' "$data/grastate.dat"; then
        position=$("${server[@]}" --wsrep-recover 2>&1 | sed -n 's/.*Recovered position: //p')
        server+=(--wsrep-start-position="$position")
    fi
    ! grep -qs '^safe_to_bootstrap: 1' "$data/grastate.dat" || server+=(--wsrep-new-cluster)
    exec "${server[@]}"
}

# The second host sees its own configuration and sockets at the standard paths.
on_second_host() {
    exec unshare --mount sh -ec \
        'mount --bind /etc/octavia2 /etc/octavia; mount --bind /run/octavia2 /run/octavia; exec "$@"' sh "$@"
}

galera_daemon() {
    case $1 in
    galera[123]) run_galera_node "$1" ;;
    proxy) exec haproxy -db -f /etc/galera/haproxy.cfg ;;
    octavia2) OCTAVIA_PORT=9877 on_second_host "$0" _daemon octavia ;;
    driver-agent2) on_second_host "$0" _daemon driver-agent ;;
    esac
}

galera_is_ready() {
    case $1 in
    galera[123]) mariadb --socket="/run/galera/$1.sock" -Ne "show status like 'wsrep_local_state'" | grep '4$' ;;
    proxy) mariadb --socket=/run/galera/any.sock -e 'select 1' ;;
    octavia2) curl -fsm 60 http://127.0.0.1:9877/ ;;
    driver-agent2) test -S /run/octavia2/status.sock -a -S /run/octavia2/get.sock ;;
    esac
}
