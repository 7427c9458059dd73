# shellcheck shell=bash
# Builds folders that run on a GPU host with no cargo and no network. scripts/bundle holds their `run`.

# shellcheck source=scripts/lib/llama.sh
. "${BASH_SOURCE[0]%/*}/llama.sh"

# cargo_peers SUBCOMMAND ARGS...: wgpu takes minutes to build, so all checkouts share one build folder.
cargo_peers() (
  export CARGO_TARGET_DIR=$cache/peers
  cd "$root/benches/peers" || exit
  # Cargo goes by the files' times, which say nothing about another checkout's.
  if ! grep -qsxF "$root" "$CARGO_TARGET_DIR/checkout"; then
    for profile in dev release; do cargo clean --quiet --profile "$profile" --package lapilli-peers; done
    mkdir -p "$CARGO_TARGET_DIR"
    echo "$root" >"$CARGO_TARGET_DIR/checkout"
  fi
  cargo "$@"
)

# build_executables FOLDER CARGO_ARGS...: puts a stripped copy of each executable and plug-in into the
# folder, named `<kind>-<target>`.
build_executables() {
  local built name path
  need jq
  built=$(cd "$root" && cargo "${@:2}" --message-format=json-render-diagnostics |
    jq -r 'select(.executable or .target.kind[0] == "cdylib")
      | "\(.target.kind[0])-\(.target.name) \(.executable // .filenames[0])"')
  mkdir -p "$1"
  while read -r name path; do strip -o "$1/$name" "$path"; done <<<"$built"
}

# start_bundle FOLDER bench|test: makes the folder, or empties an earlier bundle, and adds its scripts.
start_bundle() {
  if [[ -e $1/.lapilli-bundle ]]; then
    find "$1" -mindepth 1 -delete
  elif [[ -e $1 && -n $(ls -A "$1") ]]; then
    die "$1 exists, and is neither empty nor a bundle"
  fi
  mkdir -p "$1"
  touch "$1/.lapilli-bundle"
  cp "$root/scripts/bundle/$2" "$1/run"
  cp "$root/scripts/bundle/start.sh" "$root/scripts/lib/host.sh" "$1"
}

# pack FOLDER ARCHIVE: the dictionary spans several executables, which have much of their code in common.
pack() {
  need xz xz-utils
  tar -C "$1" -c . | xz --threads=1 --x86 --lzma2=preset=2,dict=32MiB >"$2.partial"
  mv "$2.partial" "$2"
}

# cached_archive NAME FILL DESTINATION: `FILL FOLDER` gathers the archive's files, the first time only.
cached_archive() {
  local archive=$cache/archives/$1.tar.xz
  if [[ ! -e $archive ]]; then
    say "packing $archive"
    rm -rf "$archive.files"
    mkdir -p "$archive.files"
    "$2" "$archive.files"
    pack "$archive.files" "$archive"
    rm -r "$archive.files"
  fi
  cp "$archive" "$3"
}

# Adds the libraries that a host without a desktop may lack: the Vulkan loader, and libglvnd's, through
# which NVIDIA's driver starts.
add_loaders() {
  local name path libraries=(libEGL.so.1 libGL.so.1 libGLX.so.0 libGLdispatch.so.0 libGLESv2.so.2 libOpenGL.so.0)
  mkdir -p "$1/lib"
  for name in libvulkan.so.1 "${libraries[@]}"; do
    system_library "$name" >/dev/null || apt_install libvulkan1 libegl1 libgl1 libgles2 libopengl0 || true
    path=$(system_library "$name") || die "a bundle needs $name"
    cp "$path" "$1/lib/$name"
  done
  if install_conda_vulkan; then cp "$conda/lib/libvulkan.so.1" "$1/lib"; fi
}

finish_bundle() { say "$1 holds $(du -sh "$1" | cut -f 1); copy it to the GPU host and start its \`run\`"; }
