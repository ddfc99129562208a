package main

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// coreFor gives the server the first core that this process may use, and the peer the last.
func coreFor(serves bool) (int, error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return 0, os.NewSyscallError("sched_getaffinity", err)
	}
	var cores []int
	for core := 0; len(cores) < allowed.Count(); core++ {
		if allowed.IsSet(core) {
			cores = append(cores, core)
		}
	}
	if serves {
		return cores[0], nil
	}
	return cores[len(cores)-1], nil
}

// kernelThreads lists those that do a network's work. A container hides them.
func kernelThreads() (pids []int) {
	files, _ := filepath.Glob("/proc/[0-9]*/comm") // the pattern is valid
	for _, file := range files {
		name, _ := os.ReadFile(file) // it may have ended
		for _, prefix := range []string{"ksoftirqd/", "kworker/", "napi/", "rcu_"} {
			if strings.HasPrefix(string(name), prefix) {
				pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// cpuTime sums the CPU clocks of those processes that are still there.
func cpuTime(pids []int) (total time.Duration) {
	const schedClock = 2
	for _, pid := range pids {
		var t unix.Timespec
		if unix.ClockGettime(int32(^pid<<3|schedClock), &t) == nil {
			total += time.Duration(t.Nano())
		}
	}
	return total
}
