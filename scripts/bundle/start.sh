# shellcheck shell=bash
# The start of a bundle's `run`: a scratch folder, and a Vulkan loader that finds the GPU.

bundle=$(cd "${BASH_SOURCE[0]%/*}" && pwd)
# shellcheck source=scripts/lib/host.sh
. "$bundle/host.sh"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The host's own libraries match its driver, so the bundle's only fill gaps.
mkdir "$scratch/lib"
for library in "$bundle"/lib/*; do
  if [[ -e $library ]] && ! system_library "${library##*/}" >/dev/null; then ln -s "$library" "$scratch/lib"; fi
done
add_library_path "$scratch/lib"
find_nvidia_driver

# unpack NAME: from the bundle's NAME.tar.xz into $scratch/NAME.
unpack() {
  mkdir -p "$scratch/$1"
  if have xz; then
    tar -C "$scratch/$1" -xJf "$bundle/$1.tar.xz"
  else
    python3 -W ignore -m tarfile --extract "$bundle/$1.tar.xz" "$scratch/$1"
  fi
}

# limited COMMAND...: one hang must not take the rest of the run with it.
limited() { timeout --foreground --verbose --kill-after=5 "${LAPILLI_RUN_TIMEOUT:-180}" "$@"; }
