# shellcheck shell=bash
# Installs packages: the system's with apt, and conda-forge's into a cache folder with micromamba.

root=$(cd "${BASH_SOURCE[0]%/*}/../.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/lapilli-dev
# shellcheck source=scripts/lib/host.sh
. "$root/scripts/lib/host.sh"

# Runs an installer with its output on stderr and no input, both of which belong to the user's
# command. The lock keeps two scripts from installing at once.
installer() {
  mkdir -p "$cache"
  (flock 9 && "$@" 9>&-) 9>"$cache/lock" >&2 </dev/null
}

# apt_install PACKAGE...
apt_install() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
  if ! have apt-get; then
    say "cannot install $*: this system has no apt-get"
    return 1
  elif ((EUID != 0)); then
    if ! have sudo; then
      say "cannot install $*: run \`apt-get install $*\` as root"
      return 1
    fi
    apt=(sudo "${apt[@]}")
  fi
  say "installing $* with apt-get"
  # One stale source fails the update, though the packages may well come from another.
  installer "${apt[@]}" update || true
  installer "${apt[@]}" install -y --no-install-recommends "$@"
}

# need COMMAND [PACKAGE]: installs a command that the caller cannot do without.
need() { have "$1" || apt_install "${2:-$1}" || die "$1 is missing"; }

# conda_install NAME PACKAGE[=VERSION]...: puts the packages into $cache/NAME unless they are there.
# Fails quietly where there is no micromamba.
conda_install() {
  local prefix=$cache/$1 package missing=() verb=create
  for package in "${@:2}"; do
    [[ $package == *=* ]] || package+='=*'
    compgen -G "$prefix/conda-meta/${package/=/-}-*.json" >/dev/null || missing+=("${package%=\*}")
  done
  ((${#missing[@]})) || return 0
  have micromamba || return 1
  say "installing ${missing[*]} from conda-forge into $prefix"
  [[ -d $prefix/conda-meta ]] && verb=install
  installer micromamba "$verb" --yes --quiet --prefix "$prefix" --override-channels -c conda-forge "${missing[@]}"
}
