"""The C structures that functions read or fill in. Python callers get the same objects."""

from ctypes import Structure, c_char, c_uint32, c_uint64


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


BY_NAME = {
    kind.__name__: kind for kind in (aclCANNPackageVersion, aclrtMemLocation, aclrtPtrAttributes, aclrtPhysicalMemProp)
}
