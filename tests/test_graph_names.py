"""The names of captured graphs."""

from harness import ok, refused

from aclnn_gpu import acl


def test_a_graph_has_a_name_and_no_synchronous_form(program):
    with program.capture() as graph:
        pass
    ok(acl.aclmdlRISetName(graph.handle, "décode"))
    assert ok(acl.aclmdlRIGetName(graph.handle, 8)) == "décode"
    refused(acl.aclmdlRIGetName(graph.handle, 7), 107000, "maxLen is 7", "at least 8")
    refused(acl.aclmdlRISetName(graph.handle, None), 100000, "name is NULL")
    refused(acl.aclmdlRIExecute(graph.handle, -1), 107000, "aclmdlRIExecuteAsync")
