# shellcheck shell=bash
# The builds of llama.cpp, whisper.cpp and ggml that the plug-in is run in. Each is a folder with a `bin` and a `lib`.

# shellcheck source=scripts/lib/toolchain.sh
. "${BASH_SOURCE[0]%/*}/toolchain.sh"
# shellcheck source=scripts/lib/debian.sh
. "${BASH_SOURCE[0]%/*}/debian.sh"

# conda-forge's build, which has ggml 0.12.0.
llama_version=9222

install_llama() { conda_install llama "llama.cpp=$llama_version"; }

# Gives a folder of Debian's packages a `bin`, with a script that launches each tool.
add_ggml_tools() {
  local path
  # ggml looks for its back ends beside the executable, which is the loader.
  ln -sr "$1"/lib/ggml/backends*/*.so "$1/lib/" && mkdir "$1/bin" || return
  while read -r path; do
    # shellcheck disable=SC2016 # The script expands these.
    printf '#!/bin/sh\nexec "${0%%/*}/../launch" "${0%%/*}/../%s" "$@"\n' "$path" >"$1/bin/${path##*/}"
  done < <(cd "$1" && find usr -type f -executable -regextype egrep -regex '.*/(llama|whisper|ggml|test)-[^/.]*')
  chmod +x "$1"/bin/*
}

# use_build conda|debian|whisper|backports|peer: installs that build, and names it in LAPILLI_LLAMA. Fails where it cannot be had.
use_build() {
  local name=ggml-$1
  case $1 in
    conda) name=llama && install_llama ;;
    debian)
      debian_unpack "$name" add_ggml_tools sid llama.cpp-{tools,tools-extra,tests} libggml-dev '^libggml[0-9]+-backend-rpc$'
      ;;
    # It is apart from llama.cpp because it brings in FFmpeg and SDL.
    whisper) debian_unpack "$name" add_ggml_tools sid whisper.cpp-tools ;;
    # With ggml's own Vulkan back end, for the benchmarks.
    peer) debian_unpack "$name" add_ggml_tools sid llama.cpp-{tools,tools-extra,tests} '^libggml[0-9]+-backend-vulkan$' ;;
    backports) debian_unpack "$name" add_ggml_tools 'trixie-backports trixie' libggml-dev ;;
    *) die "there is no build called '$1': say conda, debian or backports" ;;
  esac && export LAPILLI_LLAMA=$cache/$name
}

# The user's own build, or else conda-forge's.
use_llama() { [[ -n ${LAPILLI_LLAMA:-} ]] || use_build conda; }
