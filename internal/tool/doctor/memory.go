package doctor

import (
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/host/device"
)

// checkMemory holds the memlock limit against the rings of the driver's best mode.
func checkMemory(i device.Interface, memlock uint64) Finding {
	const check = "memlock"
	mib := func(bytes uint64) float64 { return float64(bytes) / (1 << 20) }
	limit, full, mode := mib(memlock), mib(i.FullMemory), ""
	if i.LeastZeroCopy > 0 {
		mode = " in zero-copy"
	}
	var f Finding
	switch {
	case memlock == unix.RLIM_INFINITY:
		return finding(check, OK, "no limit; the defaults lock %.4g MiB%s", full, mode)
	case memlock >= i.FullMemory:
		return finding(check, OK, "the limit is %.4g MiB; the defaults lock %.4g MiB%s", limit, full, mode)
	case memlock < i.LeastMemory:
		f = finding(check, Fail, "the memlock limit is %.4g MiB, and the least that works is %.4g MiB", limit, mib(i.LeastMemory))
	case memlock < i.LeastZeroCopy:
		f = finding(check, Warn, "the limit of %.4g MiB means copy mode; zero-copy needs %.4g MiB, and its defaults lock %.4g MiB", limit, mib(i.LeastZeroCopy), full)
	default:
		f = finding(check, Warn, "the limit of %.4g MiB means smaller rings; the defaults lock %.4g MiB%s", limit, full, mode)
	}
	return f.fix("sudo prlimit --memlock=%d --pid $$", i.FullMemory)
}
