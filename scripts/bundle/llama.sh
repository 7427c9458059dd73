# shellcheck shell=bash
# The benchmarks of whole models in llama.cpp, on our plug-in and on ggml's own Vulkan back end. The bundle's `run` includes it.
# shellcheck disable=SC2154 # That script sets the variables.

# Each is NAME.FORMAT, as random_model.py knows them. Together they take 70 GB.
current_models=(qwen3-30b-a3b.q4_k_m gpt-oss-20b.mxfp4 qwen3.5-9b.q4_k_m glm-4.7-flash.q4_k_m llama-8b.iq4_xs
  qwen3-8b.q4_k_m gemma3-4b.q4_k_m llama-8b.q4_k_m)

# make_model NAME.FORMAT [ALIAS]
make_model() {
  python3 "$bundle/random_model.py" "${1%.*}" "${1##*.}" "$scratch/${2:-$1}.gguf" "${quick[@]/--quick/--tiny}"
}

make_current_models() {
  local model pids=() pid
  for model in "${current_models[@]}"; do
    once make_model "$model" &
    pids+=($!)
  done
  for pid in "${pids[@]}"; do wait "$pid" || return; done
}

# llama_tool SCRIPT BUILD/bin/TOOL DEVICE MODEL [OPTION...]
llama_tool() (
  if [[ $3 == lapilli* ]]; then export GGML_BACKEND_PATH=$bin/cdylib-lapilli_ggml GGML_DISABLE_VULKAN=1; fi
  limited python3 "$bundle/$1" "$scratch/$2" "$3" "$scratch/$4.gguf" "${@:5}"
)

# llama_bench BUILD DEVICE MODEL [OPTION...]
llama_bench() {
  llama_tool llama_bench.py "$1/bin/llama-bench" "${@:2:2}" \
    --n-prompt "$prompt" --n-gen "$tokens" --repetitions "$repetitions" "${@:4}"
}

batched_bench() {
  llama_tool llama_bench.py "$1/bin/llama-batched-bench" "${@:2}" -c 4096 -npp "$tokens" -ntg "$tokens" -npl 8,8
}

# compare PEER FUNCTION BUILD MODEL [OPTION...]
compare() { record "$1" "$2" "$3" Vulkan0 "${@:4}" && record lapilli "$2" "$3" lapilli0 "${@:4}"; }

# The paths that a GPU without cooperative matrices takes. A link to the model gives each its own name.
measure_fallbacks() (
  ln -s 1b.gguf "$scratch/1b_no_matrices.gguf" && ln -s 1b.gguf "$scratch/1b_moltenvk.gguf" || exit
  export GGML_VK_DISABLE_COOPMAT=1 GGML_VK_DISABLE_COOPMAT2=1
  LAPILLI_LIMITS=cooperative_matrix=0 compare ggml llama_bench llama 1b_no_matrices &&
    LAPILLI_LIMITS=imitate=moltenvk prompt=0 record lapilli llama_bench llama lapilli0 1b_moltenvk
)

measure_llama() {
  compare ggml llama_bench llama 135m && compare ggml llama_bench llama 1b && measure_fallbacks &&
    compare ggml llama_bench llama 8b --n-depth "0,$((16 * prompt))" &&
    prompt=8,16,32,64 tokens=0 repetitions=$((10 * repetitions)) compare ggml9222 llama_bench llama llama-8b.q4_k_m
}

measure_models() {
  local model status=0 dense=llama-8b.q4_k_m depth=$((32 * prompt))
  for model in "${current_models[@]}"; do
    [[ $model == "$dense" ]] || compare ggml llama_bench debian "$model" || status=$?
  done
  prompt=$((4 * prompt)) tokens=0 compare ggml llama_bench debian "$dense" &&
    prompt=0 compare ggml llama_bench debian "$dense" --n-depth "$depth" -ctk q8_0 -ctv q8_0 &&
    compare ggml batched_bench debian "$dense" &&
    record lapilli llama_tool serve_bench.py debian/bin/llama-server lapilli0 "$dense" 1 8 && return "$status"
}
