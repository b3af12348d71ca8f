/* The functions that this library offers to Python. */

static object *offered_services(void)
{
    static struct method services[] = {
        {"current_caller", current_caller, TAKES_NOTHING},
        {"run_own_thread", run_own_thread, TAKES_ONE},
        {"call_isolated", call_isolated, TAKES_ONE},
        {"call_outside", call_outside, TAKES_ONE},
        {"call_back", call_back, TAKES_TUPLE},
        {"check_interrupts", check_interrupts, TAKES_NOTHING},
        {"read_handle", read_handle, TAKES_ONE},
        {"drop_handle", drop_handle, TAKES_ONE},
        {"executors_of", executors_of, TAKES_ONE},
        {"forget_calls", forget_calls, TAKES_NOTHING},
        {"switch_context", switch_context, TAKES_ONE},
        {"port_address", port_address, TAKES_ONE},
        {"take_from_port", take_from_port, TAKES_ONE},
    };
    object *offered = Py_BuildValue("{}");
    for (size_t k = 0; offered && k < sizeof services / sizeof *services; k++)
        PyDict_SetItemString(offered, services[k].name, as_function(services + k));
    return offered;
}
