package fastpath_test

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/host/nic"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
	"github.com/xdpfab/xdpfab/xdp"
)

func mentions(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q does not mention %q", text, word)
		}
	}
}

// request is for l, which passes for a NIC if physical is set.
func request(t *testing.T, l *testenv.Link, physical bool) fastpath.Request {
	t.Helper()
	h := nettest.In(t, l.Host, func() (*host.Host, error) { return host.Open(t.Context()) })
	t.Cleanup(h.Close)
	link, err := h.Link(l.Index)
	nettest.Check(t, err)
	if physical {
		link = new(*link)
		link.Kind = ""
	}
	return fastpath.Request{Host: h, Link: link}
}

func acquire(t *testing.T, r fastpath.Request) (*fastpath.Lease, error) {
	lease, err := fastpath.Acquire(t.Context(), r)
	if err == nil {
		t.Cleanup(func() {
			if detached := lease.Release(); detached != nil {
				<-detached
			}
		})
	}
	return lease, err
}

func TestHyperVWithAVirtualFunctionTakesTheKernelPath(t *testing.T) {
	for name, atFirst := range map[string]string{"from the start": "enP1s1", "added later": ""} {
		t.Run(name, func(t *testing.T) {
			s, p := simulate(t, manners{}), nettest.Pair(t, testenv.Options{})
			s.traits.Name, s.traits.ZeroCopy, s.traits.VF = nic.HyperV, nic.No, atFirst
			s.upper = 77
			nettest.Shell(t, p.A.Host, "ip link add upper index 77 type bridge; ip link add enP1s1 type veth")
			e := closed(t, dgramtest.Listen(t, p.A.Host, dgram.Config{Interface: p.A.Name}, nettest.IPv4.Addr(p.A, 1001)))
			if info := e.Info(); (info.Path == dgram.PathXDP) != (atFirst == "") {
				t.Fatalf("Info is %+v", info)
			}
			nettest.Shell(t, p.A.Host, "ip link set enP1s1 master upper") // only netlink tells of it
			nettest.Until(t, "the kernel has the interface", func() bool { return e.Info().Path == dgram.PathKernel && !nettest.Attached(t, p.A) })
			mentions(t, e.Info().Reason, "virtual function enP1s1")
		})
	}
}

func TestGenericModeIsOnlyForThoseWhoAsk(t *testing.T) {
	s, p := simulate(t, manners{}), nettest.Pair(t, testenv.Options{Queues: 4, MTU: 9001})
	s.traits = nic.Traits{Driver: nic.Driver{Name: "ena", RX: 4, TX: 4, MaxRX: 4, MaxTX: 4, Combined: true}, Native: nic.Yes, ZeroCopy: nic.No, Node: -1}
	s.onAttach = func() error { return unix.EINVAL }
	commands := []string{"`ethtool -L " + p.A.Name + " combined 2`", "`ip link set " + p.A.Name + " mtu 3498`"}

	r := request(t, p.A, true)
	_, err := acquire(t, r)
	mentions(t, fmt.Sprint(err), append(commands, "PathXDP")...)
	if nettest.Attached(t, p.A) || s.umem != nil {
		t.Fatal("generic mode was set up, if only for a moment")
	}

	asking := r
	asking.Generic = true
	lease, err := acquire(t, asking)
	if nettest.Check(t, err); lease.Native {
		t.Error("the lease is native")
	}
	mentions(t, lease.Reason, append(commands, "generic mode")...)

	// It would keep the interface in generic mode after the other has gone.
	_, err = acquire(t, r)
	mentions(t, fmt.Sprint(err), commands...)
}

func TestObstaclesToNativeMode(t *testing.T) {
	all, half := nic.Driver{RX: 16, TX: 16, MaxRX: 16, MaxTX: 16}, nic.Driver{RX: 8, TX: 8, MaxRX: 16, MaxTX: 16}
	for _, c := range []struct {
		driver string
		traits nic.Traits
		mtu    int
		want   string
	}{
		{"gve", nic.Traits{Driver: all, HardwareGRO: true}, 8896, "ethtool -L 'x;y' rx 8 tx 8, ip link set 'x;y' mtu 2032, ethtool -K 'x;y' rx-gro-hw off"},
		{"gve", nic.Traits{Driver: half}, 1460, ""},
		{"gve", nic.Traits{Driver: half, RxBuffer: 2048}, 1460, ""},
		{"gve", nic.Traits{Driver: half, RxBuffer: 4096, HeaderSplit: true}, 1460, "ethtool -G 'x;y' tcp-data-split off, ethtool -G 'x;y' rx-buf-len 2048"},
		{"ena", nic.Traits{Driver: half}, 3498, ""},
		{"hv_netvsc", nic.Traits{Driver: all, LRO: true}, 1500, "ethtool -K 'x;y' lro off"},
		{"ice", nic.Traits{Driver: all, MultiBuffer: nic.Yes}, 9000, ""},
		{"ixgbe", nic.Traits{Driver: all, MultiBuffer: nic.No}, 9000, "ip link set 'x;y' mtu 3046"},
	} {
		c.traits.Name = c.driver
		var commands []string
		for _, o := range fastpath.OutlookFor(&host.Link{Name: "x;y", MTU: c.mtu}, c.traits).Obstacles {
			commands = append(commands, o.Command)
		}
		if got := strings.Join(commands, ", "); got != c.want {
			t.Errorf("%s at MTU %d: got %q, want %q", c.driver, c.mtu, got, c.want)
		}
	}
}

// underMemlock runs fn on a thread that may lock 8 MiB, of which another UMEM has
// taken some. The thread gets a user of its own, since the limit is shared by user.
func underMemlock(t *testing.T, taken int, fn func()) {
	var before unix.Rlimit
	nettest.Check(t, unix.Getrlimit(unix.RLIMIT_MEMLOCK, &before))
	nettest.Check(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 8 << 20, Max: max(before.Max, 8<<20)}))
	defer func() { nettest.Check(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &before)) }()
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // for good, so that the thread ends here
		header, caps := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
		_, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, uintptr(1<<24+unix.Gettid()), uintptr(os.Geteuid()), uintptr(os.Geteuid()))
		err := unix.Capget(&header, &caps[0])
		caps[0].Effective &^= 1 << unix.CAP_IPC_LOCK
		if err = errors.Join(err, unix.Capset(&header, &caps[0])); errno != 0 {
			err = errno
		}
		other, otherErr := xdp.NewUMEM(xdp.UMEMConfig{Frames: 1 + taken/4096, FrameSize: 4096, Fill: 1, Completion: 1})
		if err = errors.Join(err, otherErr); err == nil {
			fn()
			err = other.Close()
		}
		result <- err
	}()
	nettest.Check(t, <-result)
}

func TestMemoryIsCheckedBeforeAttaching(t *testing.T) {
	for name, c := range map[string]struct {
		queues, ring, taken int
		want                string
	}{
		"too many queues":             {16, 512, 0, "no memory"},
		"another user of the limit":   {1, 512, 7500 << 10, "no memory"},
		"room for zero-copy":          {1, 512, 0, "zero-copy"},
		"a hardware ring beyond it":   {1, 2048, 0, "copy"},
		"another leaves room to copy": {1, 512, 5 << 20, "copy"},
	} {
		t.Run(name, func(t *testing.T) {
			s, p := simulate(t, manners{ring: c.ring}), nettest.Pair(t, testenv.Options{Queues: c.queues})
			s.traits.RX, s.traits.TX, s.traits.MaxRX = c.queues, c.queues, c.queues
			r := request(t, p.A, false)
			var lease *fastpath.Lease
			var err error
			underMemlock(t, c.taken, func() { lease, err = acquire(t, r) })
			if c.want == "no memory" {
				if mentions(t, fmt.Sprint(err), "ulimit -l"); s.attaches > 0 {
					t.Errorf("the NIC was reset for nothing, by %d attaches", s.attaches)
				}
				return
			}
			if nettest.Check(t, err); lease.ZeroCopy != (c.want == "zero-copy") || s.attaches != 1 {
				t.Errorf("the mode is %+v after %d attaches, want %s", lease.Mode, s.attaches, c.want)
			}
			if !lease.ZeroCopy {
				mentions(t, lease.Reason, "zero-copy", "MiB", "ulimit -l")
			}
		})
	}
}

// As on ice, attaching and each bind take the carrier, which is back a while after the last.
func TestTheCarrierIsAwaitedOnceAfterTheLastBind(t *testing.T) {
	const queues = 4
	s, p := simulate(t, manners{ring: 64}), nettest.Pair(t, testenv.Options{Queues: queues})
	s.traits.RX, s.traits.TX, s.traits.MaxRX = queues, queues, queues
	var back atomic.Bool
	binds, raised := 0, make(chan error, 1)
	s.onAttach = p.B.Down
	s.onBind = func() error {
		if binds++; binds == queues {
			time.AfterFunc(300*time.Millisecond, func() {
				back.Store(true)
				raised <- p.B.Up()
			})
		}
		return nil
	}
	r := request(t, p.A, false)
	r.Endpoints, r.RxRing, r.TxRing = 1, 64, 64
	_, err := acquire(t, r)
	if nettest.Check(t, err); !back.Load() {
		t.Error("Acquire returned without a carrier")
	}
	nettest.Check(t, <-raised)
}

func TestFeaturesDoNotGoByTheKernelsVersion(t *testing.T) {
	longest := func() (n int) {
		t.Run("attach", func(t *testing.T) {
			lease, err := acquire(t, request(t, nettest.Pair(t, testenv.Options{}).A, false))
			nettest.Check(t, err)
			n = lease.MaxFrame
		})
		return n
	}
	want := longest()
	if fastpath.KernelAtLeast(6, 6) && want <= 2048 {
		t.Errorf("frames have up to %d bytes, although this kernel has multi-buffer", want)
	}
	fastpath.Misname(t, 5, 14) // as RHEL 9 does
	if got := longest(); got != want {
		t.Errorf("frames have up to %d bytes, and %d under the kernel's true name", got, want)
	}
}

func TestAnAttachThatLackedMemoryIsTriedAgain(t *testing.T) {
	s, p := simulate(t, manners{}), nettest.Pair(t, testenv.Options{})
	s.traits.ZeroCopy = nic.No
	var mended atomic.Bool
	s.onAttach = func() error {
		if mended.Load() {
			return nil
		}
		return unix.ENOMEM
	}
	e := closed(t, dgramtest.Listen(t, p.A.Host, dgram.Config{Interface: p.A.Name}, nettest.IPv4.Addr(p.A, 1001)))
	if info := e.Info(); info.Path != dgram.PathKernel {
		t.Fatalf("Info is %+v", info)
	}
	mended.Store(true)
	nettest.Until(t, "the rings", func() bool { return e.Info().Path == dgram.PathXDP })
}

func TestANICIsAttachedToOnlyByName(t *testing.T) {
	s, p := simulate(t, manners{}), nettest.Pair(t, testenv.Options{})
	s.traits.ZeroCopy = nic.No
	r := request(t, p.A, true)
	mentions(t, fmt.Sprint(fastpath.ResetsLink(r.Host, r.Link)), "Config.Interface")
	earned := r
	earned.Earned = true
	_, err := acquire(t, earned)
	mentions(t, fmt.Sprint(err), "Config.Interface")
	if s.attaches > 0 {
		t.Fatalf("the NIC was reset by %d attaches", s.attaches)
	}

	// Once the process holds it, one more endpoint resets nothing.
	_, err = acquire(t, r)
	nettest.Check(t, err)
	_, err = acquire(t, earned)
	nettest.Check(t, errors.Join(err, fastpath.ResetsLink(r.Host, r.Link)))
}
