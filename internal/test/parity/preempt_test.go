package parity

import (
	"os"
	"runtime"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// pause leaves the process idle for a while. It ends as a wait for a datagram does: by
// the poller, and with no system call that the runtime knows of.
func pause(t *testing.T) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	check(t, err)
	file := os.NewFile(uintptr(fd), "timer")
	t.Cleanup(func() { _ = file.Close() })
	raw, err := file.SyscallConn()
	check(t, err)
	check(t, unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(50 * time.Millisecond))}, nil))
	check(t, raw.Read(func(fd uintptr) bool {
		var expirations uint64
		_, _, errno := unix.RawSyscall(unix.SYS_READ, fd, uintptr(unsafe.Pointer(&expirations)), 8)
		return errno == 0
	}))
}

// It runs alone, as it needs the process idle.
func TestFloodAfterAPauseLetsOtherGoroutinesRun(t *testing.T) {
	for _, path := range []dgram.Path{dgram.PathKernel, dgram.PathXDP} {
		t.Run(path.String(), func(t *testing.T) { floodAfterAPause(t, path) })
	}
}

func floodAfterAPause(t *testing.T, path dgram.Path) {
	p := nettest.Pair(t, testenv.Options{})
	at := nettest.IPv4.Addr(p.A, 7001)
	reader := dgramtest.Listen(t, p.A.Host, dgram.Config{Path: path}, at)
	writer := dgramtest.Dial(t, p.B.Host, dgram.Config{Path: path}, at)
	buf := make([]byte, 1)
	pass := func() {
		_, err := writer.Write(buf)
		check(t, err)
		_, err = reader.Read(buf)
		check(t, err)
	}
	pass()
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	pause(t)
	var ran atomic.Bool
	go ran.Store(true)
	for n := 0; !ran.Load(); n++ {
		if n == 100_000 {
			t.Fatal("the other goroutine has not run")
		}
		pass()
	}
}
