"""The C structures that functions read or fill in. Python callers get the same objects."""

from ctypes import Structure, c_char, c_int32, c_uint8, c_uint32, c_uint64, c_void_p


class aclCANNPackageVersion(Structure):
    _fields_ = (
        ("version", c_char * 128),
        *((f"{part}Version", c_char * 64) for part in ("major", "minor", "release", "patch")),
        ("reserved", c_char * 128),
    )


class aclrtMemLocation(Structure):
    _fields_ = (("id", c_uint32), ("type", c_uint32))  # an aclrtMemLocationType


class aclrtPtrAttributes(Structure):
    _fields_ = (("location", aclrtMemLocation), ("pageSize", c_uint32), ("rsv", c_uint32 * 4))


class aclrtPhysicalMemProp(Structure):
    _fields_ = (
        *((name, c_uint32) for name in ("handleType", "allocationType", "memAttr")),
        ("location", aclrtMemLocation),
        ("reserve", c_uint64),
    )


class aclrtMemAccessDesc(Structure):
    _fields_ = (("flags", c_uint32), ("location", aclrtMemLocation), ("rsv", c_uint8 * 12))


class aclrtMemcpyBatchAttr(Structure):
    _fields_ = (("dstLoc", aclrtMemLocation), ("srcLoc", aclrtMemLocation), ("rsv", c_uint8 * 16))


class aclrtIpcEventHandle(Structure):
    _fields_ = (("reserved", c_char * 64),)


class aclrtUtilizationInfo(Structure):
    _fields_ = (
        *((f"{part}Utilization", c_int32) for part in ("cube", "vector", "aicpu", "memory")),
        ("utilizationExtend", c_void_p),
    )


class aclrtMemUsageInfo(Structure):
    _fields_ = (("name", c_char * 32), ("curMemSize", c_uint64), ("memPeakSize", c_uint64), ("reserved", c_uint64 * 8))


BY_NAME = {name: kind for name, kind in list(globals().items()) if name.startswith("acl")}
