"""HCCL's communicators."""

from __future__ import annotations

import ctypes
import struct
from typing import NamedTuple

from ..collectives import environment
from ..collectives.communicator import Communicator
from ..collectives.errors import invalid
from ..collectives.rendezvous import MOST_RANKS, Rendezvous, new_rendezvous, of_rank_table, of_root_info, root_info_of
from ..core import handles
from ..core.hccl import HcclCommConfig, HcclCommConfigCapability, HcclRootInfo, Macro
from ..core.status import AclError, HcclResult
from ..runtime.device import system
from ..runtime.lifecycle import current
from ._boundary import OK, Handle, HostAddress, export, report
from ._lookup import host_bytes, host_numbers, resolve_communicator, write_host_bytes

_CONFIG_HEAD = struct.Struct("QI")  # its size, and the magic word
_ERROR_STRINGS = {
    HcclResult.HCCL_SUCCESS: "no error",
    HcclResult.HCCL_E_PARA: "a parameter is wrong, or the ranks disagree",
    HcclResult.HCCL_E_PTR: "a pointer is NULL",
    HcclResult.HCCL_E_MEMORY: "out of memory",
    HcclResult.HCCL_E_INTERNAL: "an internal error",
    HcclResult.HCCL_E_NOT_SUPPORT: "not supported",
    HcclResult.HCCL_E_UNAVAIL: "a resource is unavailable",
    HcclResult.HCCL_E_TIMEOUT: "a rank did not come in time",
    HcclResult.HCCL_E_TCP_CONNECT: "the ranks could not connect",
    HcclResult.HCCL_E_TCP_TRANSFER: "a connection broke",
    HcclResult.HCCL_E_RUNTIME: "the runtime refused",
    HcclResult.HCCL_E_REMOTE: "another rank has failed or ended",
}


class _CommunicatorOptions(NamedTuple):
    name: str = ""
    seconds: float | None = None


def _options(config: HostAddress) -> _CommunicatorOptions:
    """Reads an HcclCommConfig.

    Earlier releases' structures are shorter, and the other fields tune what we do not have.
    """
    size, magic = _CONFIG_HEAD.unpack(host_bytes(config, _CONFIG_HEAD.size, "config"))
    if magic != Macro.HCCL_COMM_CONFIG_MAGIC_WORD:
        raise invalid(f"config has the magic word {magic:#x}; it must be prepared by HcclCommConfigInit")
    whole = ctypes.sizeof(HcclCommConfig)
    fields = HcclCommConfig.from_buffer_copy(host_bytes(config, min(size, whole), "config").ljust(whole, b"\0"))
    has_limit = size > HcclCommConfig.hcclExecTimeOut.offset and fields.hcclExecTimeOut >= 0
    seconds = min(fields.hcclExecTimeOut or environment.NEVER, environment.NEVER) if has_limit else None
    return _CommunicatorOptions(fields.hcclCommName[: Macro.COMM_NAME_MAX_LENGTH - 1].decode(errors="ignore"), seconds)


def _require_count(count: int, name: str, most: int = MOST_RANKS) -> None:
    if not 1 <= count <= most:
        raise invalid(f"{name} is {count}; it must be from 1 to {most}")


def _join(rendezvous: Rendezvous, rank: int, size: int, options: _CommunicatorOptions) -> tuple[int, int]:
    communicator = Communicator(rendezvous, rank, size, current().device, *options)
    communicator.wait_for_peers()
    return handles.publish(communicator), OK


def _join_root(size: int, root_info: HostAddress, rank: int, options: _CommunicatorOptions) -> tuple[int, int]:
    _require_count(size, "nRanks")
    if rank >= size:
        raise invalid(f"rank is {rank}; it must be below nRanks, which is {size}")
    return _join(of_root_info(host_bytes(root_info, Macro.HCCL_ROOT_INFO_BYTES, "rootInfo")), rank, size, options)


def _join_table(path: str | None, rank: int, options: _CommunicatorOptions) -> tuple[int, int]:
    if path is None:
        raise AclError(HcclResult.HCCL_E_PTR, "clusterInfo is NULL; it must be the path of a rank table")
    current()
    rendezvous, size = of_rank_table(path, rank)
    return _join(rendezvous, rank, size, options)


@export("HcclResult HcclGetRootInfo(HcclRootInfo *rootInfo)")
def HcclGetRootInfo() -> tuple[HcclRootInfo, int]:
    """Where the ranks of one new communicator will meet. Pass its bytes to them all."""
    return HcclRootInfo.from_buffer_copy(root_info_of(new_rendezvous())), OK


@export("HcclResult HcclCommInitRootInfo(uint32_t nRanks, const HcclRootInfo *rootInfo, uint32_t rank, HcclComm *comm)")
def HcclCommInitRootInfo(nRanks: int, rootInfo: HostAddress, rank: int) -> tuple[int, int]:
    """Joins as a rank on the current device, and waits for the others."""
    return _join_root(nRanks, rootInfo, rank, _CommunicatorOptions())


@export(
    "HcclResult HcclCommInitRootInfoConfig(uint32_t nRanks, const HcclRootInfo *rootInfo, uint32_t rank, "
    "const HcclCommConfig *config, HcclComm *comm)"
)
def HcclCommInitRootInfoConfig(nRanks: int, rootInfo: HostAddress, rank: int, config: HostAddress) -> tuple[int, int]:
    """HcclCommInitRootInfo with a configuration, of which `hcclCommName` and `hcclExecTimeOut` have an effect."""
    return _join_root(nRanks, rootInfo, rank, _options(config))


@export("HcclResult HcclCommInitClusterInfo(const char *clusterInfo, uint32_t rank, HcclComm *comm)")
def HcclCommInitClusterInfo(clusterInfo: str | None, rank: int) -> tuple[int, int]:
    """Joins the ranks of a rank table, given its path."""
    return _join_table(clusterInfo, rank, _CommunicatorOptions())


@export(
    "HcclResult HcclCommInitClusterInfoConfig(const char *clusterInfo, uint32_t rank, HcclCommConfig *config, "
    "HcclComm *comm)"
)
def HcclCommInitClusterInfoConfig(clusterInfo: str | None, rank: int, config: HostAddress) -> tuple[int, int]:
    """HcclCommInitClusterInfo with a configuration."""
    return _join_table(clusterInfo, rank, _options(config))


@export("HcclResult HcclCommInitAll(uint32_t ndev, int32_t *devices, HcclComm *comms)")
def HcclCommInitAll(ndev: int, devices: HostAddress, comms: HostAddress) -> int:
    """Fills `comms` with the ranks of one communicator, one for each of the devices."""
    _require_count(ndev, "ndev", len(system().devices))
    indices = host_numbers(devices, ndev, "i", "devices")
    if len(set(indices)) < ndev:
        raise invalid(f"devices is {indices}; no device may come twice")
    chosen = [system().device(index, f"devices[{rank}]") for rank, index in enumerate(indices)]
    write_host_bytes(comms, bytes(8 * ndev), "comms")
    rendezvous, made = new_rendezvous(), list[Communicator]()
    try:
        made.extend(
            Communicator(rendezvous, rank, ndev, device, *_CommunicatorOptions()) for rank, device in enumerate(chosen)
        )
        for communicator in made:
            communicator.wait_for_peers()
    except BaseException:
        for communicator in made:
            communicator.close()
        raise
    write_host_bytes(comms, struct.pack(f"{ndev}Q", *map(handles.publish, made)), "comms")
    return OK


@export(
    "HcclResult HcclCreateSubCommConfig(HcclComm *comm, uint32_t rankNum, uint32_t *rankIds, uint64_t subCommId, "
    "uint32_t subCommRankId, HcclCommConfig *config, HcclComm *subComm)"
)
def HcclCreateSubCommConfig(
    comm: int, rankNum: int, rankIds: HostAddress, subCommId: int, subCommRankId: int, config: HostAddress
) -> tuple[int, int]:
    """Joins some ranks of a communicator in a new one. Only they call this."""
    parent = resolve_communicator(comm)
    _require_count(rankNum, "rankNum", parent.size)
    ranks = host_numbers(rankIds, rankNum, "I", "rankIds")
    if len(set(ranks)) < rankNum or max(ranks) >= parent.size:
        raise invalid(f"rankIds is {ranks}; they must differ, and be below {parent.size}")
    if ranks[subCommRankId : subCommRankId + 1] != [parent.rank]:
        raise invalid(f"subCommRankId is {subCommRankId}; it must be the position of rank {parent.rank} in {ranks}")
    options = _options(config)
    return _join(parent.rendezvous_for(ranks, subCommId), subCommRankId, rankNum, options)


@export("HcclResult HcclCommDestroy(HcclComm comm)")
def HcclCommDestroy(comm: Handle) -> int:
    """Waits for no other rank. Queued operations get five seconds, and then fail."""
    resolve_communicator(comm).destroy()
    handles.withdraw(comm)
    return OK


@export("HcclResult HcclGetRankSize(HcclComm comm, uint32_t *rankSize)")
def HcclGetRankSize(comm: Handle) -> tuple[int, int]:
    """The number of ranks in the communicator."""
    return resolve_communicator(comm).size, OK


@export("HcclResult HcclGetRankId(HcclComm comm, uint32_t *rank)")
def HcclGetRankId(comm: Handle) -> tuple[int, int]:
    """The caller's rank in the communicator."""
    return resolve_communicator(comm).rank, OK


@export("HcclResult HcclGetCommName(HcclComm comm, char *commName)")
def HcclGetCommName(comm: Handle) -> tuple[str, int]:
    """The configured name, or one that all its ranks share. It fits in COMM_NAME_MAX_LENGTH bytes."""
    return resolve_communicator(comm).name[: Macro.COMM_NAME_MAX_LENGTH - 1], OK


@export("HcclResult HcclGetCommAsyncError(HcclComm comm, HcclResult *asyncError)")
def HcclGetCommAsyncError(comm: Handle) -> tuple[int, int]:
    """The status of the operation that broke the communicator, or 0. It leaves that failure's message."""
    if failure := resolve_communicator(comm).failure:
        return report("HcclGetCommAsyncError", failure), OK
    return OK, OK


@export("const char *HcclGetErrorString(HcclResult code)")
def HcclGetErrorString(code: int) -> str:
    """A status in words. aclGetRecentErrMsg says more."""
    return next((words for status, words in _ERROR_STRINGS.items() if status == code), "an unknown error")


@export("uint32_t HcclGetCommConfigCapability(void)")
def HcclGetCommConfigCapability() -> int:
    """A bound on the HcclCommConfigCapability values whose fields are accepted, which is all."""
    return HcclCommConfigCapability.HCCL_COMM_CONFIG_RESERVED.value
