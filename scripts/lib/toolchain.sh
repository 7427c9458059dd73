# shellcheck shell=bash
# The environment that builds and runs the crate: Rust, shaderc, a Vulkan driver and a validation layer.
#
# conda-forge's `lib` folder never goes into LD_LIBRARY_PATH, where its zlib, libffi, expat and the
# rest would replace the system's in every program. Folders of links expose the few libraries needed.

# shellcheck source=scripts/lib/install.sh
. "${BASH_SOURCE[0]%/*}/install.sh"

conda=$cache/vulkan
links=$cache/links
pinned_rust=$cache/pinned

in_version_order() { printf '%s\n' "$@" | sort --version-sort --check=quiet; }

find_or_install_rust() {
  have cargo && return
  PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
  have cargo && return
  if conda_install rust rust; then
    # The compilers that come with it stay behind the system's.
    PATH=$PATH:$cache/rust/bin
  elif apt_install rustup; then
    installer rustup default stable
  else
    # Debian 12 has no rustup, but its security updates have a recent Rust for building browsers.
    apt_install cargo-web rustfmt-web rust-web-clippy || die "Rust is missing: install it with rustup"
  fi
}

use_rust() {
  local oldest found
  need c++ build-essential
  # Cargo, and the examples that download, need the certificates.
  [[ -e /etc/ssl/certs/ca-certificates.crt ]] || ! have apt-get || apt_install ca-certificates || true
  find_or_install_rust
  oldest=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$root/Cargo.toml")
  read -r _ found _ < <(cargo --version) || die "cargo does not run"
  in_version_order "$oldest" "$found" || die "lapilli needs Rust $oldest, and this is $found: get a newer one with rustup"
}

# install_pinned_rust [PACKAGE...]: puts one version of Rust into $pinned_rust, for what needs its unstable options.
install_pinned_rust() { conda_install "${pinned_rust##*/}" rust=1.96.0 "$@"; }

# Installs conda-forge's Vulkan packages and links to them. Fails where they cannot be had.
install_conda_vulkan() {
  conda_install vulkan shaderc mesa-lavapipe vulkan-validation-layers libvulkan-loader || return
  [[ $links/done -nt $conda/conda-meta/history && $links/done -nt ${BASH_SOURCE[0]} ]] || installer link_conda_vulkan
}

link_conda_vulkan() {
  local ours system
  mkdir -p "$links"/{shaderc,loader,layer}
  ln -sf "$conda"/lib/lib{shaderc,glslang,SPIRV-Tools,SPIRV-Tools-opt}.so* "$links/shaderc"
  ln -sf "$conda/lib/libvulkan.so.1" "$links/loader"

  # A process has one libstdc++, and only the newer of the two serves both sides.
  ours=$(realpath "$conda/lib/libstdc++.so.6")
  system=$(realpath "$(system_library libstdc++.so.6)")
  if in_version_order "${system##*/}" "${ours##*/}"; then
    ln -sf "$ours" "$links/shaderc/libstdc++.so.6"
  else
    rm -f "$links/shaderc/libstdc++.so.6"
  fi

  # The layer's manifest gives a bare file name, which would load the system's layer.
  sed "s|\"libVkLayer_|\"$conda/lib/libVkLayer_|" "$conda/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json" \
    >"$links/layer/validation.json" && touch "$links/done"
}

# Debian's libshaderc-dev does not link, and shaderc-sys would compile its source again for every
# profile and checkout. This compiles that source once.
build_shaderc() {
  local manifest build=$cache/shaderc-build
  manifest=$(cargo metadata --format-version 1 --manifest-path "$root/Cargo.toml" |
    grep -o '"manifest_path":"[^"]*/shaderc-sys-[^"]*' | cut -d '"' -f 4) || return
  cmake -S "${manifest%/*}/build" -B "$build" -G Ninja --log-level=ERROR -Wno-dev \
    -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE='-O1 -DNDEBUG' -DCMAKE_POSITION_INDEPENDENT_CODE=ON \
    -DENABLE_GLSLANG_BINARIES=OFF -DENABLE_SPVREMAPPER=OFF -DSHADERC_SKIP_TESTS=ON \
    -DSPIRV_SKIP_EXECUTABLES=ON -DSPIRV_WERROR=OFF &&
    cmake --build "$build" --target shaderc_shared --parallel "$(nproc)" &&
    mkdir -p "$cache/shaderc" &&
    cp -P "$build"/shaderc/libshaderc/libshaderc_shared.so* "$cache/shaderc" &&
    rm -r "$build"
}

use_shaderc() {
  if [[ -n ${SHADERC_LIB_DIR:-} ]]; then
    : # The user's own, or that of a script further out.
  elif install_conda_vulkan; then
    export SHADERC_LIB_DIR=$links/shaderc
  else
    export SHADERC_LIB_DIR=$cache/shaderc
    if [[ ! -e $SHADERC_LIB_DIR/libshaderc_shared.so ]]; then
      say "without micromamba, conda-forge's shaderc and its newer lavapipe are left out"
      need cmake
      need ninja ninja-build
      need python3
      need git
      say "compiling shaderc into $SHADERC_LIB_DIR; this takes many minutes, once"
      installer build_shaderc || die "shaderc did not compile"
    fi
  fi
  [[ :${LD_LIBRARY_PATH:-}: == *":$SHADERC_LIB_DIR:"* ]] || add_library_path "$SHADERC_LIB_DIR"
}

use_compilers() {
  use_rust
  use_shaderc
}

install_system_mesa() {
  exists /usr/share/vulkan/icd.d/lvp_icd*.json && system_library libvulkan.so.1 >/dev/null && return
  apt_install libvulkan1 mesa-vulkan-drivers
}

install_system_layer() {
  exists /usr/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json || apt_install vulkan-validationlayers
}

# use_lavapipe conda|system: selects that lavapipe, with the loader and the validation layer of the
# same origin. Fails where it cannot be had. Nothing set here is an input of the build.
use_lavapipe() {
  local manifests
  case $1 in
    conda)
      install_conda_vulkan || return
      manifests=("$conda"/share/vulkan/icd.d/lvp_icd*.json)
      export VK_LAYER_PATH=$links/layer
      add_library_path "$links/loader:$links/shaderc"
      ;;
    system)
      install_system_mesa || return
      install_system_layer || say "the validation layer is left out, and the tests need it"
      manifests=(/usr/share/vulkan/icd.d/lvp_icd{".$HOSTTYPE",}.json)
      [[ -e ${manifests[0]} ]] || manifests=("${manifests[1]}")
      export VK_LAYER_PATH=/usr/share/vulkan/explicit_layer.d LD_LIBRARY_PATH=${LD_LIBRARY_PATH//"$links/loader:"/}
      ;;
    *) die "there is no lavapipe called '$1': say conda or system" ;;
  esac
  # Loaders before 1.3.207 know only the second name.
  export VK_DRIVER_FILES=${manifests[0]} VK_ICD_FILENAMES=${manifests[0]}
  # With one device, the layer that sorts them has nothing to do but complain that there is no display.
  export NODEVICE_SELECT=1
}

# Debian has SwiftShader only inside Chromium's package, so this takes its two files from there and installs nothing.
unpack_swiftshader() (
  unpacked=$(mktemp -d) && trap 'rm -r "$unpacked"' EXIT && cd "$unpacked" || exit
  apt-get -qq download chromium-common && dpkg --extract chromium-common_*.deb . && mkdir -p "$cache/swiftshader" &&
    cp usr/lib/chromium/{libvk_swiftshader.so,vk_swiftshader_icd.json} "$cache/swiftshader"
)

# Selects SwiftShader, with conda-forge's loader and validation layer. Fails where it cannot be had.
use_swiftshader() {
  local manifest=$cache/swiftshader/vk_swiftshader_icd.json
  use_lavapipe conda || return
  if [[ ! -e $manifest ]]; then
    have apt-get && say "unpacking SwiftShader from Debian's chromium-common into ${manifest%/*}" &&
      installer unpack_swiftshader || return
  fi
  export VK_DRIVER_FILES=$manifest VK_ICD_FILENAMES=$manifest
}

use_gpu() {
  if has_nvidia_gpu; then
    find_nvidia_driver
    system_library libvulkan.so.1 >/dev/null || apt_install libvulkan1 libegl1 || return
  else
    # Mesa drives AMD's and Intel's GPUs, and its lavapipe stands in for one that it does not know.
    install_system_mesa || return
  fi
  if [[ -z ${VK_LAYER_PATH:-} ]] && install_conda_vulkan; then export VK_LAYER_PATH=$links/layer; fi
}

# The driver that the user chose, else the GPU's, else the newest lavapipe.
use_best_driver() {
  driver_is_chosen && return
  has_gpu && use_gpu && return
  say "found no GPU: using lavapipe, a Vulkan driver that runs on the CPU"
  use_lavapipe conda || use_lavapipe system || die "no Vulkan driver could be installed"
}
