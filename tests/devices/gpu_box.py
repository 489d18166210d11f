"""A machine with three NVIDIA GPUs, of which no part is real.

gpu_box.py COMMAND... runs COMMAND in a mount namespace whose /dev has their nodes. They are the
memory devices zero, full and random, so that a device cgroup can tell them apart.
"""

import os
import stat
import subprocess
import sys
from pathlib import Path

from hotlap.sandbox.inside import linux

MINORS = (5, 7, 8)
# What is known of the real library: it makes missing nodes again (nvidia-modprobe-utils.c), loads
# nvidia-uvm, counts the cards that it can open, and reads its list up to the first bad entry.
LIBCUDA = r"""
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

static const int minors[] = {5, 7, 8};
static int cards[3], count, current;

int cuInit(unsigned flags) {
    int usable[3], found = 0;
    if (getenv("CAN_LOAD_UVM")) close(open("/dev/nvidia-uvm", O_CREAT | O_RDONLY, 0666));
    if (access("/dev/nvidia-uvm", F_OK)) return 999;
    for (int card = 0; card < 3; card++) {
        char node[32];
        sprintf(node, "/dev/nvidia%d", card);
        mknod(node, S_IFCHR | 0666, makedev(1, minors[card]));
        if (open(node, O_RDWR) >= 0) usable[found++] = card;
    }
    char *list = getenv("CUDA_VISIBLE_DEVICES");
    for (char *name = strtok(strdup(list ? list : "0,1,2"), ","); name; name = strtok(0, ",")) {
        int place = strncmp(name, "GPU-", 4) ? atoi(name) : found;
        for (int each = 0; each < found && !strncmp(name, "GPU-", 4); each++)
            if (usable[each] == atoi(name + 4)) place = each;
        if (place >= found) break;
        cards[count++] = usable[place];
    }
    return count ? 0 : 100;
}
int cuDeviceGetCount(int *out) { *out = count; return 0; }
int cuDeviceGet(int *out, int place) { *out = place; return place < count ? 0 : 101; }
int cuDeviceGetName(char *out, int size, int place) { sprintf(out, "GPU-%d", cards[place]); return 0; }
int cuDevicePrimaryCtxRetain(void **out, int place) { current = cards[place]; return 0; }
int cuCtxSetCurrent(void *context) { return 0; }
int cuMemAlloc_v2(void **out, size_t size) {
    char *full = getenv("CUDA_FULL_CARD");
    return full && atoi(full) == current ? 2 : 0;
}
int cuGetErrorName(int code, const char **out) {
    *out = code == 2 ? "CUDA_ERROR_OUT_OF_MEMORY" : code == 100 ? "CUDA_ERROR_NO_DEVICE" : "CUDA_ERROR_UNKNOWN";
    return 0;
}
"""
# Prints the cards that a CUDA program would compute on.
CARDS = """#!/usr/bin/env python3
import ctypes
cuda, count, name = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(99)
cuda.cuInit(0), cuda.cuDeviceGetCount(ctypes.byref(count))
names = [cuda.cuDeviceGetName(name, 99, n) or name.value.decode() for n in range(count.value)]
print(" ".join(names) or "none")
"""


def install(project, user, *, has_uvm=True):
    """Makes the project's `hotlap` run on that machine, in a sandbox."""
    import pytest

    if os.geteuid():
        pytest.skip("needs root")
    gpus = (
        f"<gpu><uuid>GPU-{n}</uuid><product_name>T4</product_name><minor_number>{n}</minor_number></gpu>"
        for n in range(3)
    )
    report = f"<nvidia_smi_log>{''.join(gpus)}</nvidia_smi_log>"
    tools = project.write("../driver/nvidia-smi", f"#!/bin/sh\necho '{report}'").parent.resolve()
    project.write("../driver/cards", CARDS.replace("/usr/bin/env python3", sys.executable))
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tools / "libcuda.so.1"]
    subprocess.run(build, input=LIBCUDA, text=True, check=True)
    project.show_devices()
    project.env |= {"PATH": f"{tools}:{project.env['PATH']}", "LD_LIBRARY_PATH": str(tools)}
    project.prefix += [sys.executable, __file__, *["--uvm"] * has_uvm]
    project.use_sandbox(user)


def main():
    has_uvm = sys.argv[1] == "--uvm"
    linux.unshare(linux.NEW_MOUNTS)
    linux.mount("none", "/", flags=linux.SLAVE_ALL)
    kept = {name: os.open(f"/dev/{name}", os.O_PATH) for name in ("pts", "shm")}
    linux.mount("tmpfs", "/dev", "tmpfs", options="mode=755")
    for name, file in kept.items():
        os.mkdir(f"/dev/{name}")
        linux.mount(f"/proc/self/fd/{file}", f"/dev/{name}", flags=linux.BIND_ALL)
    nodes = {"null": (1, 3), "urandom": (1, 9), "tty": (5, 0), "ptmx": (5, 2), "nvidiactl": (1, 3)}
    nodes |= {f"nvidia{card}": (1, minor) for card, minor in enumerate(MINORS)}
    for name, number in (nodes | ({"nvidia-uvm": (1, 3)} if has_uvm else {})).items():
        os.mknod(f"/dev/{name}", stat.S_IFCHR, os.makedev(*number))
        os.chmod(f"/dev/{name}", 0o666)
    Path("/dev/fd").symlink_to("/proc/self/fd")
    command = sys.argv[1 + has_uvm :]
    os.execvp(command[0], command)


if __name__ == "__main__":
    main()
