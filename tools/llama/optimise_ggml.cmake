# ggml does all the arithmetic, so it is built as for a release. The rest is left unoptimised, which saves many minutes.
add_compile_options(-O3)
