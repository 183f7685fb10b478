# The examples of docs/changing-models.md.

fine_tune=$root/build/release/examples/fine_tune/fine_tune
distilgpt2=$environments/distilgpt2
# The end of the last page is held out.
manual=("$root"/docs/{tutorial,trees,composition,checkpoints,memory,sparse,warm-start,changing-models,adaptors}.md)

run_splats() {
  install_packages "${library_packages[@]}" "${demo_packages[@]}"
  configure release -DOPTX_BUILD_DEMO=ON
  build release --target splats
  exec "$root/build/release/examples/splats/splats" "$@"
}

build_fine_tune() {
  install_packages "${library_packages[@]}" "${demo_packages[@]}" "${fine_tune_packages[@]}"
  configure release -DOPTX_BUILD_DEMO=ON
  build release --target fine_tune
}

fetch_distilgpt2() {
  local file
  for file in config.json tokenizer.json model.safetensors; do
    [[ ! -f $distilgpt2/$file ]] || continue
    echo "Fetching $distilgpt2/$file" >&2
    curl --fail --silent --show-error --location --retry 3 --create-dirs --output "$distilgpt2/$file.part" \
      "${HF_ENDPOINT:-https://huggingface.co}/distilbert/distilgpt2/resolve/main/$file"
    mv "$distilgpt2/$file.part" "$distilgpt2/$file"
  done
}

run_fine_tune() {
  build_fine_tune
  local defaults=()
  if [[ ! " $* " =~ \ (--model[\ =]|--help|-h\ ) ]]; then fetch_distilgpt2 && defaults+=(--model "$distilgpt2"); fi
  [[ " $* " =~ \ --text[\ =] ]] || defaults+=(--text "${manual[@]}")
  exec "$fine_tune" "$@" "${defaults[@]}"
}
