"""The mistakes that scripts make with streams, pinned memory and NaNs, each beside its correct form."""

import gc
import json
import linecache
import re
import subprocess
import sys

import pytest
import torch
import torch_npu  # noqa: F401
import transformers

either_way = pytest.mark.parametrize("is_correct", [False, True], ids=["wrong", "correct"])


@pytest.fixture
def streams(findings):
    """The current one and another. PyTorch holds no memory for them that the checker has not seen allocated."""
    gc.collect()
    torch.npu.empty_cache()
    torch.npu.host_empty_cache()
    with torch.npu.stream(main := torch.npu.Stream()):
        yield main, torch.npu.Stream()
    torch.npu.synchronize()


def lines(found):
    """The source of the line that it names for each task."""
    places = [re.match(r"(.*?):(\d+)", operation["site"]).groups() for operation in found["operations"]]
    return [linecache.getline(file, int(number)).strip() for file, number in places]


def taken(findings):
    torch.npu.synchronize()
    return findings.take()


@either_way
def test_wait_stream(findings, streams, is_correct):
    main, side = streams
    x, apart = torch.ones(9, device="npu"), torch.ones(9, device="npu")
    side.wait_stream(main)
    y = x * 2
    if is_correct:
        side.wait_stream(main)
    with torch.npu.stream(side):
        apart += 1  # in the same block of the allocator, and no race
        _ = y + 1
    found = taken(findings)
    assert [lines(race) for race in found] == [["y = x * 2", "_ = y + 1"]] * (not is_correct)
    assert all("wait_stream" in race["fix"] and "record_stream" not in race["fix"] for race in found)


@either_way
def test_record_stream(findings, streams, is_correct):
    main, side = streams
    x = torch.ones(9, device="npu")
    side.wait_stream(main)
    with torch.npu.stream(side):
        _ = x + 1
    if is_correct:
        x.record_stream(side)
    del x
    torch.zeros(9, device="npu")
    torch.ones(9, device="npu")  # which is the same mistake
    found = taken(findings)
    assert [lines(race) for race in found] == [["_ = x + 1", 'torch.zeros(9, device="npu")']] * (not is_correct)
    assert all("record_stream" in race["fix"] for race in found)


@pytest.mark.parametrize("missing", [None, "wait_stream", "record_stream"])
def test_a_prefetcher_although_the_allocators_poll_its_streams(findings, streams, missing):
    main, side = streams

    def fetch(step):
        with torch.npu.stream(side):
            return torch.full((9,), 1.0 * step).pin_memory().npu(non_blocking=True)

    total, coming = torch.zeros(9, device="npu"), fetch(0)
    for step in range(1, 7):
        if missing != "wait_stream":
            main.wait_stream(side)
        batch, coming = coming, fetch(step)
        if missing != "record_stream":
            batch.record_stream(main)
        total += batch
    found = taken(findings)
    assert len(found) == bool(missing) and (missing or total[0].item() == 15)
    assert all(missing in race["fix"] and "total += batch" in lines(race) for race in found)


def test_the_allocators_are_not_kept_waiting_for_long(findings, streams):
    _, side = streams
    addresses = set()
    for _ in range(200):
        pinned, x = torch.ones(9).pin_memory(), torch.empty(9, device="npu")
        x.copy_(pinned, non_blocking=True).record_stream(side)
        addresses |= {pinned.data_ptr(), x.data_ptr()}
    event = torch.npu.current_stream().record_event()
    while not event.query():
        pass
    assert len(addresses) < 100 and not taken(findings)


@either_way
@pytest.mark.parametrize("direction", ["to the device", "to the host"])
def test_changing_a_pinned_buffer(findings, streams, direction, is_correct):
    pinned, x = torch.ones(9).pin_memory(), torch.zeros(9, device="npu")
    target, source = (x, pinned) if direction == "to the device" else (pinned, x)
    target.copy_(source, non_blocking=True)
    for _ in range(2):  # so that the allocator asks after the stream
        torch.ones(9).pin_memory().npu(non_blocking=True)
    if is_correct:
        torch.npu.current_stream().synchronize()
    pinned.fill_(2)
    found = [(change["kind"], *lines(change)) for change in taken(findings)]
    assert found == [("pinned-changed", "target.copy_(source, non_blocking=True)")] * (not is_correct)


@either_way
def test_changing_a_download_in_the_allocators_own_pinned_memory(findings, streams, is_correct):
    x = torch.ones(9, device="npu")
    for _ in range(3):
        y = x.to("cpu", non_blocking=True)
        if is_correct:
            torch.npu.synchronize()
        y.fill_(2)
    assert [found["kind"] for found in taken(findings)] == ["pinned-changed"] * (not is_correct)


@either_way
@pytest.mark.parametrize("count", [1, 9, 5000])
@pytest.mark.parametrize("is_into_own", [False, True], ids=["to", "copy_"])
def test_reading_a_download(findings, streams, is_into_own, count, is_correct):
    x, own = torch.ones(count, device="npu"), torch.zeros(count).pin_memory()
    for _ in range(3):
        h = own.copy_(x, non_blocking=True) if is_into_own else x.to("cpu", non_blocking=True)
        if is_correct:
            torch.npu.current_stream().record_event().synchronize()
        last = h[-1].item()
        found = taken(findings)
        assert [early["kind"] for early in found] == ["early-read"] * (not is_correct) and (found or last == 1)
        assert all("non_blocking=True" in lines(early)[0] and "non_blocking" in early["fix"] for early in found)


def test_a_loader_that_pins_beside_downloads(findings, streams):
    loader = torch.utils.data.DataLoader(torch.arange(120.0).view(40, 3), batch_size=3, pin_memory=True)
    sums, results = torch.zeros(len(loader)).pin_memory(), []
    for step, batch in enumerate(loader):
        assert batch.is_pinned() and not sums[step:].any()
        x = batch.npu(non_blocking=True)
        sums[step].copy_(x.sum(), non_blocking=True)
        results.append(x.to("cpu", non_blocking=True))
        x.to("cpu", non_blocking=True)
    assert not taken(findings) and sums.sum() == torch.cat(results).sum() == 119 * 60


def test_what_a_program_leaves_unwritten_and_unused(findings, nans, streams):
    def empty(*shape):
        torch.npu.synchronize()
        torch.npu.empty_cache()
        return torch.empty(2**22, device="npu")[: torch.Size(shape).numel()].view(shape)  # in a block of its own

    q, rows = torch.ones(1, 4, 8).npu(), torch.tensor([1, 2]).npu()
    everywhere = q[0] > 0
    torch.baddbmm(empty(1, 4, 4), q, q.transpose(1, 2), beta=0).cpu()
    empty(4, 8).masked_fill(everywhere, 0).cpu()
    empty(4, 8).masked_scatter(everywhere, q).cpu()
    torch.where(everywhere, q[0], empty(4, 8)).cpu()
    empty(4, 8).index_copy(0, rows, q[0, :2])[rows].cpu()
    (cache := empty(64, 8))[:4] = 1
    cache.index_select(0, rows).cpu()
    torch.nn.functional.embedding(rows, cache.clone()).cpu()
    for k, stream in enumerate(streams):
        with torch.npu.stream(stream):
            cache.index_copy_(0, rows[k : k + 1], q[0, :1])
            cache.index_add_(0, rows[k : k + 1], q[0, :1])
            cache[rows[k : k + 1]] = q[0, :1]
    assert not taken(findings) + nans.take_findings()
    empty(4, 8).clone().index_select(0, rows)
    assert [found["kind"] for found in taken(findings)] == ["uninitialised"]


def test_downloads_may_follow_each_other_and_be_dropped(findings, streams):
    pinned, x = torch.zeros(9).pin_memory(), torch.zeros(9, device="npu")
    events = []
    for _ in range(40):
        pinned.copy_(x.add_(1), non_blocking=True)
        events.append(torch.npu.current_stream().record_event())
        x.to("cpu", non_blocking=True)
        torch.ones(9).pin_memory()
    events[-2].synchronize()
    assert not taken(findings) and pinned[0] == 40


def test_the_backward_pass_has_the_line_that_started_it(nans):
    x = torch.tensor([1e-30], device="npu", requires_grad=True)
    y = (torch.ones(1, device="npu") / x).sum()
    assert not nans.take_findings()
    y.backward()
    (found,) = nans.take_findings()
    assert lines(found) == ["y.backward()"] and found["operations"][0]["site"].endswith("(in DivBackward0)")


def test_a_librarys_line_comes_after_the_users(nans):
    processor = transformers.TemperatureLogitsWarper(1e-30)
    processor(None, torch.full((1, 3), 1e30, device="npu"))
    (found,) = nans.take_findings()
    assert lines(found) == ['processor(None, torch.full((1, 3), 1e30, device="npu"))']
    assert "(in transformers/generation/logits_process.py:" in found["operations"][0]["site"]


def test_a_graph(findings, nans, streams):
    x, graph = torch.ones(3, device="npu"), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        _ = x / x
    graph.replay()
    assert not nans.take_findings()
    x.zero_()
    graph.replay()
    assert [lines(found) for found in nans.take_findings()] == [["_ = x / x"]] and not taken(findings)


def test_a_model_gives_no_false_alarm(findings, nans, streams):
    """Its padding masks whole rows, its dropout draws on another stream, and its checkpoints draw again."""
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "vocab_size": 20}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(pad_token_id=0, eos_token_id=None, **sizes)).npu()
    tokens = torch.tensor([[0, 0, 3, 4], [5, 6, 7, 8]]).npu()
    model.gradient_checkpointing_enable()
    model(tokens, attention_mask=tokens != 0, labels=tokens).loss.backward()
    torch.optim.AdamW(model.parameters()).step()
    model.eval().generate(tokens, attention_mask=tokens != 0, max_new_tokens=2, do_sample=True, top_k=5)
    assert not taken(findings) + nans.take_findings()


def test_the_command(tmp_path):
    code = (
        "import torch\nx = torch.zeros(2, 3, device='npu').half()\nprint(x.masked_fill(x == 0, -torch.inf).softmax(1))"
    )
    options = ["--check", "--check-nan", "--report", tmp_path / "report"]
    command = [sys.executable, "-m", "aclnn_gpu", "run", *options, "--", sys.executable, "-c", code]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 66 and "self: ACL_FLOAT16 [2, 3]" in done.stderr, done.stderr
    (operation,) = json.loads((tmp_path / "report").read_text())["operations"]
    assert (operation["name"], operation["site"]) == ("aclnnSoftmax", "<string>:3")
