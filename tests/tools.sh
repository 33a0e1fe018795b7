# shellcheck shell=bash
# Deadlines and installation, for the test scripts.

target=$(realpath -m "${CARGO_TARGET_DIR:-$(dirname "${BASH_SOURCE[0]}")/../target}")
readonly target deadline=900

limited() {
    timeout --kill-after=10 "$deadline" "$@"
}

apt_get() {
    local as_root=()
    ((EUID == 0)) || as_root=(sudo --non-interactive)
    limited "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120 "$@" >/dev/null
}

install_packages() {
    local package
    for package; do
        if [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
            apt_get update
            apt_get install --yes --no-install-recommends "$@"
            return
        fi
    done
}

# Installs from PyPI into one environment under target/, whose programs then come first on the path.
install_python_packages() {
    install_packages python3-venv
    [[ -x $target/python/bin/pip ]] || limited /usr/bin/python3 -m venv "$target/python"
    limited "$target/python/bin/pip" install --quiet --disable-pip-version-check "$@"
    PATH=$target/python/bin:$PATH
}
