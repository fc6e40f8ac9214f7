"""The files of a made-up /proc."""

import itertools

MEMINFO = {
    "MemTotal": 8_000_000,
    "MemFree": 1_000_000,
    "MemAvailable": 6_000_000,
    "Buffers": 1100,
    "Cached": 1200,
    "SwapCached": 50_000,
    "Active": 1300,
    "Inactive": 1400,
    "Active(anon)": 7,
    "SwapTotal": 2_000_000,
    "SwapFree": 1_500_000,
    "Dirty": 1500,
    "AnonPages": 1600,
    "Shmem": 1700,
    "Slab": 1800,
    "KernelStack": 1900,
    "PageTables": 2100,
    "Committed_AS": 4_000_000,
    "VmallocUsed": 2200,
}
VMSTAT = (
    "nr_free_pages pgpgin pgpgout pswpin pswpout pgfree pgfault pgmajfault pgsteal_kswapd "
    "pgsteal_direct pgscan_kswapd pgscan_direct"
)
SNMP = {
    "Ip": "Forwarding DefaultTTL InReceives InHdrErrors InAddrErrors ForwDatagrams InUnknownProtos "
    "InDiscards InDelivers OutRequests OutDiscards OutNoRoutes ReasmTimeout ReasmReqds ReasmOKs "
    "ReasmFails FragOKs FragFails FragCreates",
    "Tcp": "RtoAlgorithm RtoMin RtoMax MaxConn ActiveOpens PassiveOpens AttemptFails EstabResets "
    "CurrEstab InSegs OutSegs RetransSegs InErrs OutRsts InCsumErrors",
    "Udp": "InDatagrams NoPorts InErrors OutDatagrams RcvbufErrors",
    "UdpLite": "InDatagrams NoPorts InErrors OutDatagrams RcvbufErrors",
}
SNMP6 = (
    "Ip6InReceives Ip6InHdrErrors Ip6InTooBigErrors Ip6InNoRoutes Ip6InAddrErrors "
    "Ip6InUnknownProtos Ip6InTruncatedPkts Ip6InDiscards Ip6InDelivers Ip6OutForwDatagrams "
    "Ip6OutRequests Ip6OutDiscards Ip6OutNoRoutes Ip6ReasmReqds Ip6ReasmOKs Ip6ReasmFails "
    "Ip6FragOKs Ip6FragFails Ip6FragCreates Ip6InMcastPkts Ip6OutMcastPkts Udp6InDatagrams "
    "Udp6NoPorts Udp6InErrors Udp6OutDatagrams"
)


def spaced(numbers):
    return " ".join(map(str, numbers))


def lines(rows):
    return "".join(f"{row}\n" for row in rows)


class Files:
    """The text of the files that list devices."""

    @staticmethod
    def stat(cpus, second=1):
        rows = ["cpu  1 1 1 1 1 1 1 1 0 0", *(f"cpu{n} {spaced(t)}" for n, t in cpus.items())]
        tasks = [f"ctxt {900 * second}", f"processes {7 * second}", "procs_blocked 3"]
        return lines([*rows, "intr 5 0 5", *tasks])

    @staticmethod
    def diskstats(disks):
        numbered = enumerate(disks.items())
        return lines(f"   8 {16 * n:7} {name} {spaced(row)}" for n, (name, row) in numbered)

    @staticmethod
    def net_dev(interfaces):
        rows = (f"{name:>6}: {spaced(row)}" for name, row in interfaces.items())
        return lines(["Inter-| Receive | Transmit", " face |bytes packets|bytes packets", *rows])

    @staticmethod
    def interrupts(cpus):
        counts = spaced(cpus.values())
        header = spaced(f"CPU{cpu}" for cpu in cpus)
        return lines([header, f" 24: {counts} PCI-MSI 512000-edge ahci", f"LOC: {counts} Timer"])

    @staticmethod
    def softnet(cpus):
        return lines(spaced(f"{number:08x}" for number in row) for row in cpus)


def every_file(second):
    """A whole /proc, in which no two counters grow at the same rate."""
    pace = itertools.count(11)

    def grow(count):
        return [next(pace) * second for _ in range(count)]

    def keyed(keys):
        return lines(f"{key} {grow(1)[0]}" for key in keys.split())

    def stall(kind):
        one, two, three = (next(pace) / 100 for _ in range(3))
        return f"{kind} avg10={one:.2f} avg60={two:.2f} avg300={three:.2f} total={grow(1)[0]}00"

    def ticks():
        return grow(10)[::-1]  # guest time is less than the user time that holds it

    return {
        "uptime": f"{second}.00 0.00\n",
        "stat": Files.stat({0: ticks(), 1: ticks()}, second),
        "interrupts": Files.interrupts(dict(enumerate(grow(2)))),
        "loadavg": "1.25 0.75 0.50 4/321 999\n",
        "meminfo": lines(f"{key}: {size:12} kB" for key, size in MEMINFO.items()),
        "vmstat": keyed(VMSTAT),
        "diskstats": Files.diskstats({"sda": grow(17), "sdb": grow(17)}),
        "net/dev": Files.net_dev({"lo": grow(16), "eth0": grow(16)}),
        "net/softnet_stat": Files.softnet([*grow(11), 5 + cpu, cpu] for cpu in (0, 1)),
        "net/snmp": lines(
            f"{name}: {keys}\n{name}: {spaced(grow(len(keys.split())))}"
            for name, keys in SNMP.items()
        ),
        "net/snmp6": keyed(SNMP6),
        "net/sockstat": "sockets: used 90\nTCP: inuse 21 orphan 22 tw 23 alloc 24 mem 25\n"
        "UDP: inuse 26 mem 27\nUDPLITE: inuse 28\nRAW: inuse 29\nFRAG: inuse 30 memory 31\n",
        "net/sockstat6": "TCP6: inuse 41\nUDP6: inuse 42\nUDPLITE6: inuse 43\nRAW6: inuse 44\n"
        "FRAG6: inuse 45 memory 46\n",
        "sys/fs/dentry-state": "5000\t4000\t45\t0\t0\t0\n",
        "sys/fs/file-nr": "2048\t48\t100000\n",
        "sys/fs/inode-state": "7000\t300\t0\t0\t0\t0\t0\n",
        "sys/kernel/pty/nr": "6\n",
        **{
            f"pressure/{resource}": lines([stall("some"), stall("full")])
            for resource in ("cpu", "io", "memory")
        },
    }


def write_files(root, files):
    """None removes a file. Lone surrogates stand for bytes that are not UTF-8."""
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if text is not None:
            path.write_text(text, errors="surrogateescape")
    return root
