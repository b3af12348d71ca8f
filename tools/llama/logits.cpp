// Usage: logits MODEL DEVICES FLASH_ATTENTION OUTPUT
// Writes the logits at each token of a text, of which the start is a prompt and the rest comes a token at a time.
// Then it prints how the model goes on. With no DEVICES, llama.cpp's own CPU back end does the work.

#include <llama.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

static const std::string TEXT =
    "Rivers have shaped where people live. The Nile floods each summer, and left the soil on which Egypt grew its "
    "wheat. The Rhine carries coal and steel from Basel to the sea, while the Thames made London a port. Many capitals "
    "stand on a river: Vienna and Budapest are on the Danube, Rome is on the Tiber, and the capital of France is";
constexpr int SINGLE_TOKENS = 16, GENERATED = 8;

int main(int argc, char **argv)
{
    if (argc != 5) return 2;
    llama_backend_init();
    std::vector<ggml_backend_dev_t> devices;
    for (int k = 0; k < atoi(argv[2]); k++)
        if (!devices.emplace_back(ggml_backend_dev_by_name(("CANN" + std::to_string(k)).c_str()))) return 1;
    devices.push_back(nullptr);

    llama_model_params placement = llama_model_default_params();
    placement.devices = devices.data();
    placement.n_gpu_layers = 99;
    llama_model *model = llama_model_load_from_file(argv[1], placement);
    llama_context_params options = llama_context_default_params();
    options.n_threads = options.n_threads_batch = 1;
    options.flash_attn_type = atoi(argv[3]) ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
    llama_context *context = model ? llama_init_from_model(model, options) : nullptr;
    FILE *output = fopen(argv[4], "wb");
    if (!context || !output) return 1;

    const llama_vocab *vocabulary = llama_model_get_vocab(model);
    const int choices = llama_vocab_n_tokens(vocabulary);
    std::vector<llama_token> tokens(TEXT.size());
    const int known = llama_tokenize(vocabulary, TEXT.data(), TEXT.size(), tokens.data(), tokens.size(), true, false);
    std::vector<int8_t> wants_logits(known, true);
    for (int done = 0, count = known - SINGLE_TOKENS; done + 1 < known + GENERATED; done += count, count = 1) {
        llama_batch batch = llama_batch_get_one(&tokens[done], count);
        batch.logits = wants_logits.data();
        if (llama_decode(context, batch)) return 1;
        const float *logits = llama_get_logits(context);
        if (done < known) fwrite(logits, sizeof(float), count * choices, output);
        if (done + count >= known) {
            char piece[64];
            const llama_token next = tokens[done + 1] = std::max_element(logits, logits + choices) - logits;
            fwrite(piece, 1, std::max(llama_token_to_piece(vocabulary, next, piece, sizeof piece, 0, true), 0), stdout);
        }
    }
    llama_free(context);
    llama_model_free(model);
    return fclose(output);
}
