#!/usr/bin/env bash
# Installs Weir from this repository's git URL and from its packaged crate, and runs the README's example with each,
# outside the checkout. It needs psql and curl, and all changes committed.
#
#     packaging/check-install.sh [FLAG...]
#
# The flags go to `cargo install`: --debug, for one. Set CARGO_TARGET_DIR to reuse the dependencies of an earlier build.
set -euo pipefail

checkout=$(realpath "$(dirname "$0")/..")
scratch=$(mktemp -d)
server=
trap '[[ -z $server ]] || kill "$server"; rm -rf "$scratch"' EXIT
# So that the two installs share their dependencies in any case.
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-$scratch/target}")
export CARGO_TARGET_DIR
unset "${!WEIR_@}"
cd "$scratch"

fail() {
    echo "$1" >&2
    exit 1
}

# Takes the directory that Weir was installed in.
run_example() {
    local log=$1/log port console rows
    : >"$log"
    (cd "$1" && exec bin/weir serve --listen 127.0.0.1:0 --http 127.0.0.1:0) 2>"$log" &
    server=$!
    until port=$(grep -oP 'listening on .*:\K\d+' "$log"); do
        kill -0 "$server" || fail "The server did not start: $(cat "$log")"
        sleep 0.1
    done

    # Its SUBSCRIBE is given an end, in place of Ctrl-C.
    rows=$(awk '/^```sql/ { inside = 1; next } inside && /^```/ { exit } inside' "$checkout/README.md" |
        sed -E 's/^(SUBSCRIBE \w+);/\1 LIMIT 1;/' | psql -X -At -v ON_ERROR_STOP=1 -h 127.0.0.1 -p "$port" -U weir)
    [[ $rows == *'|/|2'* && $rows == *$'\t/docs\t1'* ]] || fail "The example gave: $rows"
    console=$(grep -oP 'console is at \K\S+' "$log")
    [[ $(curl -fsS --noproxy '*' "$console") == *'<title>Weir</title>'* ]] || fail "The console is not served."

    kill "$server"
    wait "$server"
    server=
    echo "Installed $1: the README's example works."
}

cargo package --locked --no-verify --manifest-path "$checkout/Cargo.toml" --target-dir packed
mkdir crate
tar -xzf packed/package/*.crate -C crate --strip-components 1

cargo install --locked --git "file://$checkout" --rev "$(git -C "$checkout" rev-parse HEAD)" --root from-git "$@"
run_example from-git

cargo install --locked --path crate --root from-crate "$@"
run_example from-crate
