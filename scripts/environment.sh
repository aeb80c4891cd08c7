# Sourced by the other scripts. `prepare [EXTRAS]` makes or reuses .venv. It speaks on stderr only.
root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." && pwd)
venv=$root/.venv

find_python() {
    for name in python3 python3.14 python3.13 python3.12 python3.11; do
        if "$name" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$name"
            return
        fi
    done
    echo "appserver needs Python 3.11 or later on PATH" >&2
    return 1
}

prepare() {
    local extras=${1:-} python
    local stamp=$venv/installed${extras:+-$extras} wanted="$root"$'\n'"$(<"$root/pyproject.toml")"
    if [[ ! -x $venv/bin/python || ! -f $stamp || $(<"$stamp") != "$wanted" ]]; then
        (
            if command -v flock >/dev/null; then flock 9; fi # An editor may start several servers at once.
            echo "Setting up $venv; later runs reuse it." >&2
            if [[ ! -x $venv/bin/python ]] || ! grep -qF "$venv" "$venv/bin/pip"; then
                python=$(find_python) && "$python" -m venv --clear "$venv" || exit
            fi
            "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --editable "$root${extras:+[$extras]}" &&
                "$venv/bin/python" -m compileall -q "$root/appserver" &&
                echo "$wanted" | tee "$venv/installed" >"$stamp"
        ) 9<"$root/pyproject.toml" </dev/null >&2 || exit
    fi
}

# `need_programs PROGRAM:PACKAGE...` installs those that are missing, if this user may.
need_programs() {
    local missing=() sudo=()
    for entry; do command -v "${entry%:*}" >/dev/null || missing+=("${entry#*:}"); done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || sudo=(sudo -n)
    echo "Installing ${missing[*]}." >&2
    { "${sudo[@]}" apt-get update -qq && "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y "${missing[@]}"; } >/dev/null ||
        echo "Could not install ${missing[*]}. Install them yourself; what needs them will fail." >&2
}
