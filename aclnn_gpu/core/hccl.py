"""The enumerations, constants and structures of HCCL's C API, under their C names."""

from ctypes import Structure, c_char, c_int32, c_uint8, c_uint32, c_uint64, c_void_p
from enum import IntEnum


class HcclReduceOp(IntEnum):
    HCCL_REDUCE_SUM = 0
    HCCL_REDUCE_PROD = 1
    HCCL_REDUCE_MAX = 2
    HCCL_REDUCE_MIN = 3
    HCCL_REDUCE_RESERVED = 255


class HcclDataType(IntEnum):
    HCCL_DATA_TYPE_INT8 = 0
    HCCL_DATA_TYPE_INT16 = 1
    HCCL_DATA_TYPE_INT32 = 2
    HCCL_DATA_TYPE_FP16 = 3
    HCCL_DATA_TYPE_FP32 = 4
    HCCL_DATA_TYPE_INT64 = 5
    HCCL_DATA_TYPE_UINT64 = 6
    HCCL_DATA_TYPE_UINT8 = 7
    HCCL_DATA_TYPE_UINT16 = 8
    HCCL_DATA_TYPE_UINT32 = 9
    HCCL_DATA_TYPE_FP64 = 10
    HCCL_DATA_TYPE_BFP16 = 11
    HCCL_DATA_TYPE_INT128 = 12
    HCCL_DATA_TYPE_HIF8 = 14
    HCCL_DATA_TYPE_FP8E4M3 = 15
    HCCL_DATA_TYPE_FP8E5M2 = 16
    HCCL_DATA_TYPE_FP8E8M0 = 17
    HCCL_DATA_TYPE_RESERVED = 255


class HcclSendRecvType(IntEnum):
    HCCL_SEND = 0
    HCCL_RECV = 1
    HCCL_SEND_RECV_RESERVED = 2


class HcclConfig(IntEnum):
    HCCL_DETERMINISTIC = 0


class HcclCommConfigCapability(IntEnum):
    HCCL_COMM_CONFIG_BUFFER_SIZE = 0
    HCCL_COMM_CONFIG_DETERMINISTIC = 1
    HCCL_COMM_CONFIG_COMM_NAME = 2
    HCCL_COMM_CONFIG_OP_EXPANSION_MODE = 3
    HCCL_COMM_CONFIG_SUPPORT_INIT_BY_ENV = 4
    HCCL_COMM_CONFIG_WORLD_RANKID = 5
    HCCL_COMM_CONFIG_JOBID = 6
    HCCL_COMM_CONFIG_ACLGRAPH_ZEROCOPY_ENABLE = 7
    HCCL_COMM_CONFIG_EXEC_TIMEOUT = 8
    HCCL_COMM_CONFIG_ALGO = 9
    HCCL_COMM_CONFIG_RETRY = 10
    HCCL_COMM_CONFIG_BUFFER_NAME = 11
    HCCL_COMM_CONFIG_RESERVED = 12


class Macro(IntEnum):
    HCCL_ROOT_INFO_BYTES = 4108
    COMM_NAME_MAX_LENGTH = 128
    HCCL_COMM_CONFIG_MAGIC_WORD = 0xF0F0F0F0
    HCCL_COMM_CONFIG_VERSION = 10
    HCCL_COMM_DEFAULT_BUFFSIZE = 200


class HcclRootInfo(Structure):
    _fields_ = (("internal", c_char * Macro.HCCL_ROOT_INFO_BYTES),)


class HcclCommConfig(Structure):
    _fields_ = (
        ("reserved", c_char * 24),  # its size in 8 bytes, then the magic word and the version
        ("hcclBufferSize", c_uint32),
        ("hcclDeterministic", c_uint32),
        ("hcclCommName", c_char * Macro.COMM_NAME_MAX_LENGTH),
        ("hcclUdi", c_char * 128),
        ("hcclOpExpansionMode", c_uint32),
        ("hcclRdmaTrafficClass", c_uint32),
        ("hcclRdmaServiceLevel", c_uint32),
        ("hcclWorldRankID", c_uint32),
        ("hcclJobID", c_uint64),
        ("aclGraphZeroCopyEnable", c_uint8),
        ("hcclExecTimeOut", c_int32),
        ("hcclAlgo", c_char * 1600),
        ("hcclRetryEnable", c_char * 50),
        ("hcclRetryParams", c_char * 128),
        ("hcclBufferName", c_char * 128),
        ("hcclQos", c_uint32),
    )


class HcclSendRecvItem(Structure):
    _fields_ = (
        ("sendRecvType", c_uint32),
        ("buf", c_void_p),
        ("count", c_uint64),
        ("dataType", c_uint32),
        ("remoteRank", c_uint32),
    )


ENUMERATIONS = (HcclReduceOp, HcclDataType, HcclSendRecvType, HcclConfig, HcclCommConfigCapability)
