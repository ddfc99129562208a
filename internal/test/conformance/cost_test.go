package conformance

import (
	"errors"
	"net"
	"runtime"
	"testing"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestSteadyStateAllocatesNothing(t *testing.T) {
	everywhere(t, func(t *testing.T, env Env, _ *testenv.Pair) {
		f := dial(t, env)
		peer, _ := f.peer.(*net.UDPConn)
		local, remote := nettest.AddrPort(f.LocalAddr()), f.peerAddr()
		data, buf, completions := payload(1, small), make([]byte, small), make([]dgram.Completion, 8)
		received := 0
		count := func(dgram.Message) { received++ }
		check := func(_ uint64, err error) { f.must(err) }

		const burst = 5
		round := func() {
			check(f.Send(data, dgram.More))
			check(f.Send(data, asking))
			check(f.SendTo(data, remote, dgram.More))
			f.Flush()
			check(f.Send(data, 0))
			_, err := f.Write(data)
			f.must(err)
			for range burst {
				_, err := peer.Read(buf)
				f.must(err)
				_, err = peer.WriteToUDPAddrPort(buf, local)
				f.must(err)
			}
			_, err = f.Read(buf)
			for received = 1; received < burst && err == nil; {
				_, err = f.Recv(count)
			}
			f.must(err)
			f.Completions(completions)
		}
		for range 100 {
			round()
		}
		if allocs := testing.AllocsPerRun(300, round); allocs != 0 {
			t.Errorf("%v allocations in each round of sending, flushing and receiving", allocs)
		}
	})
}

// withoutSockets runs fn on a thread of its own, where a system call that could
// kick, poll or look something up ends the test binary with SIGSYS. The trace
// then shows the call.
func withoutSockets(fn func() error) error {
	program := []bpf.Instruction{bpf.LoadAbsolute{Off: 0, Size: 4}} // the call's number
	for _, call := range []uint32{
		unix.SYS_SOCKET, unix.SYS_CONNECT, unix.SYS_GETSOCKOPT, unix.SYS_SETSOCKOPT, unix.SYS_IOCTL, unix.SYS_PPOLL,
		unix.SYS_SENDTO, unix.SYS_SENDMSG, unix.SYS_SENDMMSG, unix.SYS_RECVFROM, unix.SYS_RECVMSG, unix.SYS_RECVMMSG,
	} {
		program = append(program, bpf.JumpIf{Cond: bpf.JumpEqual, Val: call, SkipFalse: 1}, bpf.RetConstant{Val: unix.SECCOMP_RET_TRAP})
	}
	raw, err := bpf.Assemble(append(program, bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}))
	if err != nil {
		return err
	}
	filter := &unix.SockFprog{Len: uint16(len(raw)), Filter: (*unix.SockFilter)(unsafe.Pointer(&raw[0]))}
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // for good: the filter ends with the thread
		if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(filter))); errno != 0 {
			result <- errors.Join(errors.New("install a seccomp filter"), errno)
			return
		}
		result <- fn()
	}()
	return <-result
}

func TestRules1And4QueueingAndIdleFlushMakeNoSystemCall(t *testing.T) {
	everywhere(t, func(t *testing.T, env Env, _ *testenv.Pair) {
		f := dial(t, env, untilFlushed)
		f.arrive(f.send(1, small, 0)...)
		f.settled(0)
		f.must(withoutSockets(func() (err error) {
			for range 100 {
				f.Flush()
			}
			for range 20 {
				err = errors.Join(err, f.try(small, dgram.More))
			}
			return err
		}))
		f.Flush()
		f.arrive(span(2, f.last)...)
	})
}
