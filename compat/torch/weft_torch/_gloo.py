"""`weft run --gloo`: Gloo's class makes Weft backends, which go by Gloo's name."""

from __future__ import annotations

import dataclasses
import fcntl
import ipaddress
import os
import socket
import warnings
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from . import _hooks
from ._hooks import c10d

SIOCGIFADDR = 0x8915


@dataclasses.dataclass
class Device:
    interface: str = ""  # any, if it is empty


@dataclasses.dataclass
class GlooOptions:
    _timeout: timedelta | float = c10d.default_pg_timeout
    _devices: list[Device] = dataclasses.field(default_factory=list)
    _threads: int = 2  # Weft needs no pool of threads


def _interface_of(hostname: str) -> str:
    """The one with that IPv4 address, or else any."""
    addresses = [ipaddress.ip_address(each[4][0]) for each in socket.getaddrinfo(hostname, None)]
    if addresses[0].is_loopback:
        return "lo"
    with socket.socket() as probe:
        for _, name in socket.if_nameindex():
            try:
                request = fcntl.ioctl(probe, SIOCGIFADDR, name.encode().ljust(40, b"\0"))
            except OSError:  # it has no IPv4 address
                continue
            if ipaddress.ip_address(request[20:24]) in addresses:
                return name
    return ""


def stand_in_settings(devices: list[Device], pg_options: object) -> dict[str, Any]:
    """The program's settings, on top of the interfaces that Gloo would use."""
    from ._groups import merged, settings_in

    names = [each.interface for each in devices if each.interface]
    if not devices and not os.environ.get("WEFT_SOCKET_IFNAME"):
        names = [name for name in os.environ.get("GLOO_SOCKET_IFNAME", "").split(",") if name]
    interfaces = {"socket": {"ifname": [f"={names[0]}", *names[1:]]}} if names else {}
    return merged(interfaces, settings_in(pg_options))


class StandIn(type):
    """PyTorch checks that what it has made is of Gloo's class."""

    def __instancecheck__(cls, instance: object) -> bool:
        backend = _hooks.as_weft(instance)
        return backend.name() == "gloo" if backend else isinstance(instance, REAL_GLOO)


REAL_GLOO: Any = c10d.ProcessGroupGloo


class ProcessGroupGloo(metaclass=StandIn):
    _Options = GlooOptions
    Device = Device

    def __new__(
        cls,
        store: dist.Store,
        rank: int,
        size: int,
        timeout: timedelta | float | GlooOptions = c10d.default_pg_timeout,
        options: GlooOptions | None = None,
        enable_reconfigure: bool = False,
    ) -> Any:
        from . import _groups
        from ._extension import extension

        if enable_reconfigure:
            warnings.warn("weft: Gloo itself serves a group with enable_reconfigure; see weft_torch.shrink")
            return REAL_GLOO(store, rank, size, timeout=timeout, enable_reconfigure=True)
        for name in "create_device", "create_default_device":  # programs call them on a backend too
            setattr(extension.Backend, name, vars(ProcessGroupGloo)[name])
        given = options or (timeout if isinstance(timeout, GlooOptions) else GlooOptions(timeout))
        limit = given._timeout if isinstance(given._timeout, timedelta) else timedelta(seconds=given._timeout)
        pg_options = (_hooks.group_in_making.get() or {}).get("backend_options")
        return _groups.create("gloo", store, rank, size, limit, stand_in_settings(given._devices, pg_options))

    @staticmethod
    def create_device(hostname: str = "", interface: str = "", lazy_init: bool | None = None) -> Any:
        if not hostname and not interface:
            raise ValueError("Specify either `hostname` or `interface` argument.")
        return Device(_interface_of(hostname) if hostname else interface)

    @staticmethod
    def create_default_device(lazy_init: bool | None = None) -> Any:
        return Device()


def replace_gloo() -> None:
    if not hasattr(dist.ProcessGroup, "_set_default_backend"):
        raise ImportError(f'`weft run --gloo` needs PyTorch 2.6, and this is {torch.__version__}; name "weft" instead')
    for module in c10d, dist, torch._C._distributed_c10d:
        setattr(module, "ProcessGroupGloo", ProcessGroupGloo)
