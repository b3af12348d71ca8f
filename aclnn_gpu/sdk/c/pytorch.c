/* The parts of pytorch.py that must be done in C. */

/* Looks `name` up in this library's folder. From then on the dynamic loader knows that file by the bare name. */
ACL_FUNC_VISIBILITY bool _aclnn_gpu_answer_to(const char *name) { return dlopen(name, RTLD_NOW); }

static any_function *real_is_accelerator;

static bool is_accelerator_but_for_cuda(int8_t device_type)
{
    enum { CUDA = 1 };
    return device_type != CUDA && ((bool (*)(int8_t))(void *)real_is_accelerator)(device_type);
}

/* `function` is PyTorch's at::accelerator::isAccelerator, whose own library then gets "no" for CUDA. */
ACL_FUNC_VISIBILITY void _aclnn_gpu_except_cuda(const char *symbol, void *function)
{
    struct library library = {(uintptr_t)function};
    real_is_accelerator = function;
    if (dl_iterate_phdr(find_library, &library))
        rebind(&library, &(struct wrapper){symbol, &real_is_accelerator, is_accelerator_but_for_cuda}, 1);
}
