# shellcheck shell=bash
# The Python in which the ONNX Runtime plug-in is run, and its wheel.

# shellcheck source=scripts/lib/toolchain.sh
. "${BASH_SOURCE[0]%/*}/toolchain.sh"

onnx_crate=$root/integrations/onnxruntime
# The newest and the oldest ONNX Runtime that are tested.
onnx_newest=1.32.0
# shellcheck disable=SC2034
onnx_oldest=1.24.4

# use_onnx [VERSION]: names in $onnx_python a Python that has this ONNX Runtime and what the tests need, but not the plug-in.
use_onnx() {
  local packages=("onnxruntime==${1:-$onnx_newest}" onnx==1.24.0 huggingface_hub tokenizers)
  local folder=$cache/onnxruntime-${1:-$onnx_newest}
  onnx_python=$folder/bin/python
  [[ -e $folder/packages && $(<"$folder/packages") == "${packages[*]}" ]] && return
  python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv || return
  say "installing ${packages[*]} with pip into $folder"
  installer python3 -m venv --clear "$folder" && installer "$onnx_python" -m pip install --quiet "${packages[@]}" &&
    echo "${packages[*]}" >"$folder/packages"
}

# cargo_example SUBCOMMAND ARGS...: the example in Rust, which is a workspace of its own.
cargo_example() { CARGO_TARGET_DIR=$cache/onnx-example cargo "$1" --manifest-path "$onnx_crate/examples/rust/Cargo.toml" "${@:2}"; }

# make_wheel FOLDER LIBRARY: prints the wheel's path.
make_wheel() { python3 "$onnx_crate/python/wheel_backend.py" "$@"; }

# with_wheel LIBRARY PYTHON_ARGS...: packs the library, installs that wheel in a temporary folder, and runs Python with it.
with_wheel() (
  elsewhere=$(mktemp -d) && trap 'rm -r "$elsewhere"' EXIT
  wheel=$(make_wheel "$elsewhere" "$1") || exit
  "$onnx_python" -m pip install --quiet --disable-pip-version-check --root-user-action=ignore --no-index \
    --target "$elsewhere/site" "$wheel" || exit
  has_gpu && [[ ${VK_DRIVER_FILES:-} != *lvp* ]] || export LAPILLI_ALLOW_SOFTWARE=${LAPILLI_ALLOW_SOFTWARE:-1}
  PYTHONPATH=$elsewhere/site:$onnx_crate/tests "$onnx_python" "${@:2}"
)
