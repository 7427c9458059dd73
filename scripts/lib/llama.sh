# shellcheck shell=bash
# The llama.cpp that the plug-in is made for.

# shellcheck source=scripts/lib/toolchain.sh
. "${BASH_SOURCE[0]%/*}/toolchain.sh"

# It has the ggml that integrations/ggml/src/ffi.rs describes.
llama_version=9222

install_llama() { conda_install llama "llama.cpp=$llama_version"; }

# Sets LAPILLI_LLAMA, unless the user has. Fails where llama.cpp cannot be had.
use_llama() {
  [[ -n ${LAPILLI_LLAMA:-} ]] || install_llama || return
  export LAPILLI_LLAMA=${LAPILLI_LLAMA:-$cache/llama}
}
