# shellcheck shell=bash
# Messages, and what this machine has. Bundles carry this file, so it needs nothing from the repository.

# The values of LAPILLI_LIMITS that the tests run with. The second forces the staging rings and the
# descriptor pools, both of which lavapipe would bypass.
# shellcheck disable=SC2034
test_modes=('' 'unified_memory=0,push_descriptors=0')

# Keeps doctests, examples and benchmarks under test away from the user's settings file and cache.
isolate_tests() { export LAPILLI_CONFIG=/dev/null LAPILLI_CACHE=0; }

say() { printf 'lapilli: %s\n' "$*" >&2; }

die() {
  say "$*"
  exit 1
}

failures=()

# attempt LABEL COMMAND...: notes a failure for `conclude` and carries on, so that one run shows them all.
attempt() {
  local began=$SECONDS
  if "${@:2}"; then
    say "$1: done in $((SECONDS - began)) s"
  else
    say "$1: FAILED with status $? after $((SECONDS - began)) s"
    failures+=("$1")
  fi
}

conclude() {
  ((${#failures[@]} == 0)) || die "failed: $(printf '[%s] ' "${failures[@]}")"
  say "finished in $SECONDS s"
}

have() { command -v "$1" >/dev/null; }

# Whether any argument, usually the expansion of a pattern, names a file.
exists() {
  local path
  for path; do [[ -e $path ]] && return; done
  return 1
}

# among WORD WORDS...
among() {
  local word=$1 other
  for other in "${@:2}"; do [[ $other == "$word" ]] && return; done
  return 1
}

# Prints the comment that opens the running script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

# Prints the path of the system's own copy of a shared library, or fails.
system_library() {
  PATH=$PATH:/sbin:/usr/sbin ldconfig -p 2>/dev/null |
    awk -v name="$1" '$1 == name && $2 ~ /64/ && !found++ { print $NF } END { exit !found }'
}

add_library_path() { export LD_LIBRARY_PATH=$1${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}; }

has_nvidia_gpu() { [[ -e /dev/nvidiactl ]] || nvidia-smi --list-gpus &>/dev/null; }

has_gpu() { has_nvidia_gpu || exists /dev/dri/renderD* /dev/dxg; }

driver_is_chosen() { [[ -n ${VK_DRIVER_FILES:-}${VK_ICD_FILENAMES:-} ]]; }

# Some containers mount NVIDIA's driver where the loader does not look. The Vulkan driver starts
# through EGL, so it needs both of its files.
find_nvidia_driver() {
  local share=/usr/local/nvidia/share
  local vulkan=$share/vulkan/icd.d/nvidia_icd.json egl=$share/glvnd/egl_vendor.d/10_nvidia.json
  if [[ -e $vulkan ]] && ! driver_is_chosen; then export VK_DRIVER_FILES=$vulkan; fi
  if [[ -e $egl ]]; then export __EGL_VENDOR_LIBRARY_FILENAMES=${__EGL_VENDOR_LIBRARY_FILENAMES:-$egl}; fi
}
