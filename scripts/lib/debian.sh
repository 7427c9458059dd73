# shellcheck shell=bash
# Unpacks packages of a newer Debian into a cache folder, with everything that they depend on, down to the C library.
# apt works on lists of its own there and only downloads, so the system's packages and lists stay as they are.

# shellcheck source=scripts/lib/install.sh
. "${BASH_SOURCE[0]%/*}/install.sh"

debian_keyring=/usr/share/keyrings/debian-archive-keyring.gpg

# Prints the address of the Debian mirror that the system's apt uses, or fails.
debian_mirror() {
  have apt-get || return
  # shellcheck disable=SC2016 # apt expands the field.
  apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | awk 'NR == 1; END { exit !NR }'
}

# debian_download FOLDER 'SUITE...' PACKAGE...: leaves the packages in FOLDER/archives. The first suite is preferred.
debian_download() {
  local folder=$1 suites suite mirror
  read -ra suites <<<"$2"
  mirror=$(debian_mirror) || return
  mkdir -p "$folder"/{lists,archives}/partial "$folder/empty" && touch "$folder/status" || return
  for suite in "${suites[@]}"; do
    echo "deb [arch=$(dpkg --print-architecture) signed-by=$debian_keyring] $mirror $suite main"
  done >"$folder/sources.list"
  cat >"$folder/apt.conf" <<CONF
Dir { State "$folder"; State::status "$folder/status"; Cache "$folder"; }
Dir::Etc { sourcelist "$folder/sources.list"; sourceparts "$folder/empty"; preferencesparts "$folder/empty"; }
Acquire { Languages "none"; IndexTargets::deb::DEP-11::DefaultEnabled "false"; }
#clear APT::Update;
#clear APT::Default-Release;
CONF
  local apt=(apt-get -qq --config-file "$folder/apt.conf")
  "${apt[@]}" update --error-on=any &&
    "${apt[@]}" install --download-only --yes --no-install-recommends --target-release "${suites[0]}" "${@:3}"
}

# Writes FOLDER/launch, which runs a program on the folder's own loader and libraries, and links FOLDER/lib to those.
debian_add_launcher() {
  local loaders=("$1"/usr/lib/*/ld-linux*.so.?)
  ln -s "$(realpath --relative-to "$1" "${loaders[0]%/*}")" "$1/lib" || return
  cat >"$1/launch" <<SCRIPT
#!/bin/sh
lib=\${0%/*}/lib
exec "\$lib/${loaders[0]##*/}" --library-path "\$lib:\$lib/llama:\$lib/pulseaudio:\${LD_LIBRARY_PATH:-\$lib}" "\$@"
SCRIPT
  chmod +x "$1/launch"
}

# debian_is_fresh PREFIX REQUEST: whether the folder was made for this request within the last week.
debian_is_fresh() { [[ -n $(find "$1/request" -mtime -7 2>/dev/null) && $(<"$1/request") == "$2" ]]; }

# debian_replace PREFIX FINISH 'SUITE...' PACKAGE...: the old folder stays until the new one is complete.
debian_replace() {
  local new=$1.new package
  # Another script may have done it while this one waited for the lock.
  debian_is_fresh "$1" "${*:3}" && return
  rm -rf "$new" && debian_download "$new/apt" "${@:3}" || return
  for package in "$new"/apt/archives/*.deb; do dpkg --extract "$package" "$new" || return; done
  echo "${*:3}" >"$new/request" || return
  rm -r "$new/apt" && debian_add_launcher "$new" && "$2" "$new" && rm -rf "$1" && mv "$new" "$1"
}

# debian_unpack NAME FINISH 'SUITE...' PACKAGE...: puts the packages into $cache/NAME, and again once that is a week old.
# The function FINISH gets the new folder before it is used. Fails where the packages cannot be had.
debian_unpack() {
  local prefix=$cache/$1
  debian_is_fresh "$prefix" "${*:3}" && return
  if debian_mirror >/dev/null; then
    say "unpacking ${*:4} from Debian ${3%% *} into $prefix"
    installer debian_replace "$prefix" "${@:2}" || say "Debian's packages could not be unpacked"
  fi
  [[ -x $prefix/launch ]]
}
