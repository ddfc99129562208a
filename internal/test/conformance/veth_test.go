package conformance

import (
	"net"
	"os"
	"strconv"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// onVeth puts the endpoints on A of a default pair, and their peers on B.
func onVeth(t *testing.T, path dgram.Path, family nettest.Family) (Env, *testenv.Pair) {
	t.Helper()
	p := nettest.Pair(t, testenv.Options{})
	nettest.Check(t, p.B.Host.Sysctl("ipv4/icmp_ratemask", "0"))
	nettest.Check(t, p.B.Host.Sysctl("ipv6/icmp/ratemask", "\n"))
	return Env{
		Config: dgram.Config{Path: path},
		Local:  family.Addr(p.A, 0).Addr(),
		MTU:    1500,
		Stride: 1,
		Do:     p.A.Host.Do,
		Peer:   func(t testing.TB) net.PacketConn { return nettest.ListenUDP(t, p.B.Host, family.Addr(p.B, 0)) },
		Faults: &Faults{
			ShrinkPeer: func(t testing.TB) {
				nettest.Check(t, p.B.SetMTU(1280))
				t.Cleanup(func() { nettest.Check(t, p.B.SetMTU(1500)) })
			},
			LinkDown: func(t testing.TB) func() {
				nettest.Check(t, p.A.Down())
				up := sync.OnceFunc(func() { nettest.Check(t, p.A.Up()) })
				t.Cleanup(up)
				return up
			},
			Stall: func(t testing.TB) func() { return nettest.Stall(t, p.B) },
			Clog: func(t testing.TB) func() {
				shrinkSendBuffers(t, p.A.Host)
				return nettest.Stall(t, p.B)
			},
		},
	}, p
}

// shrinkSendBuffers makes the kernel refuse a stalled sender in h after a few
// packets. Otherwise it takes all that an AF_XDP ring holds.
func shrinkSendBuffers(t testing.TB, h *testenv.Host) {
	t.Helper()
	namespace := func(fd int) (uint64, error) { return unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE) }
	ours := nettest.In(t, h, func() (uint64, error) {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return 0, err
		}
		defer unix.Close(fd)
		return namespace(fd)
	})
	entries, err := os.ReadDir("/proc/self/fd")
	nettest.Check(t, err)
	for _, entry := range entries {
		fd, err := strconv.Atoi(entry.Name())
		nettest.Check(t, err)
		if cookie, err := namespace(fd); err != nil || cookie != ours {
			continue
		}
		if domain, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN); domain != unix.AF_NETLINK {
			nettest.Check(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 16<<10))
		}
	}
}

// everywhere runs fn on both paths and both families.
func everywhere(t *testing.T, fn func(*testing.T, Env, *testenv.Pair)) {
	t.Helper()
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
		nettest.EachFamily(t, func(t *testing.T, family nettest.Family) {
			env, p := onVeth(t, path, family)
			fn(t, env, p)
		})
	})
}

func TestSuite(t *testing.T) {
	nettest.NoLeaks(t)
	everywhere(t, func(t *testing.T, env Env, p *testenv.Pair) {
		t.Parallel()
		Run(t, env)
		if nettest.Attached(t, p.A) {
			t.Error("a program is attached after the last endpoint has gone")
		}
	})
}

func TestKernelCountersShowTheBypass(t *testing.T) {
	everywhere(t, func(t *testing.T, env Env, p *testenv.Pair) {
		echoEverySize(t, env)
		n := uint64(env.maxPayload() + 1)
		echoed := testenv.UDPCounters{InDatagrams: n, OutDatagrams: n}
		if got := nettest.Counters(t, p.B.Host); got != echoed {
			t.Errorf("the peer's kernel counted %+v, want %+v", got, echoed)
		}
		want := echoed
		if env.Config.Path == dgram.PathXDP {
			want = testenv.UDPCounters{}
		}
		if got := nettest.Counters(t, p.A.Host); got != want {
			t.Errorf("our kernel counted %+v, want %+v", got, want)
		}
	})
}
