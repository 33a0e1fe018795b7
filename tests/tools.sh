# shellcheck shell=bash
# Deadlines, installation and building, for the test scripts. Several of those may install at once.

target=$(realpath -m "${CARGO_TARGET_DIR:-$(dirname "${BASH_SOURCE[0]}")/../target}")
readonly target deadline=${TEST_DEADLINE:-900}

limited() {
    timeout --kill-after=10 "$deadline" "$@"
}

# alone NAME COMMAND...: runs the command once no other of that name is running.
alone() {
    mkdir -p "$target/locks"
    (
        flock 9
        "${@:2}" 9>&-
    ) 9>"$target/locks/${1//\//-}"
}

# fill FOLDER COMMAND...: runs the command to fill an empty folder, unless that very command has filled it.
fill() {
    alone "${1#"$target"/}" fill_unless_filled "$@"
}

fill_unless_filled() {
    [[ ! -e $1/filled-by || $(<"$1/filled-by") != "${*:2}" ]] || return 0
    rm -rf "$1"
    mkdir -p "$1"
    "${@:2}"
    echo "${*:2}" >"$1/filled-by"
}

apt_get() {
    local as_root=()
    ((EUID == 0)) || as_root=(sudo --non-interactive)
    alone apt limited "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq -o DPkg::Lock::Timeout=120 "$@" >/dev/null
}

# The lists serve for an hour.
update_packages() {
    [[ -z $(find "$target/locks/updated" -mmin -60 2>/dev/null) ]] || return 0
    apt_get update
    touch "$target/locks/updated"
}

install_packages() {
    local package
    for package; do
        if [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
            update_packages
            apt_get install --yes --no-install-recommends "$@"
            return
        fi
    done
}

# Installs from PyPI into one environment under target/, whose programs then come first on the path.
install_python_packages() {
    install_packages python3-venv
    fill "$target/python" limited /usr/bin/python3 -m venv "$target/python"
    alone python limited "$target/python/bin/pip" install --quiet --disable-pip-version-check "$@"
    PATH=$target/python/bin:$PATH
}

# install_from_conda PREFIX PACKAGE...
install_from_conda() {
    fill "$1" alone conda limited \
        micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$@" >/dev/null
}

# A library gets the features that the selected packages ask for. So these two select all, and find nearly everything
# built by `cargo nextest`. The first needs the PATH that that had, or else PyO3 is built again.
build_programs() {
    limited cargo build --locked --workspace --lib --bins --examples
}

# test_program PACKAGE NAME: builds a test, and prints its path.
test_program() {
    install_packages jq
    limited cargo test --locked --workspace --test "$2" --no-run --message-format=json-render-diagnostics |
        jq --raw-output --arg package "/$1#" 'select(.package_id // "" | contains($package)).executable // empty'
}
