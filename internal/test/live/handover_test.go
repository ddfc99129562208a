package live

import (
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

var kernelOnly = dgram.Config{Path: dgram.PathKernel}

// merging is a socket that has UDP_GRO from the start, and not only once it is busy.
func merging(l *testenv.Link) dgram.Config { return on(kernelOnly, l) }

func socketOption(t *testing.T, conn *net.UDPConn, level, name int) (value int) {
	t.Helper()
	onSocket(t, conn, func(fd int) (err error) { value, err = unix.GetsockoptInt(fd, level, name); return err })
	return value
}

// The mark of an endpoint's timestamps is an SO_RCVLOWAT far above any datagram's size, which would stall TCP.
func TestTheMarkOfTimestampsDelaysNoReader(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		pair := nettest.Pair(t, testenv.Options{})
		addr := f.Addr(pair.A, port)
		e, client := dgramtest.Listen(t, pair.A.Host, dgram.Config{Path: dgram.PathKernel, Timestamps: true}, addr), nettest.DialUDP(t, pair.B.Host, addr)
		plain := inherit(t, e)
		check(t, e.Close())
		if token := socketOption(t, plain, unix.SOL_SOCKET, unix.SO_RCVLOWAT); token < 1<<16 {
			t.Fatalf("SO_RCVLOWAT is %d, so this test shows nothing", token)
		}
		wakes := func(name string, wait func(fd int) (int, error)) {
			t.Helper()
			late := background(func() error { time.Sleep(moment); _, err := client.Write([]byte{1}); return err })
			onSocket(t, plain, func(fd int) error {
				n, err := wait(fd)
				for errors.Is(err, unix.EINTR) {
					n, err = wait(fd)
				}
				if n != 1 {
					t.Errorf("%s returned %d", name, n)
				}
				return err
			})
			check(t, await(t, late))
		}
		wakes("poll", func(fd int) (int, error) {
			return unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, int(nettest.Patience.Milliseconds()))
		})
		nettest.Read(t, plain)
		start, patience := time.Now(), unix.NsecToTimeval(int64(nettest.Patience))
		wakes("a blocking read", func(fd int) (int, error) {
			check(t, errors.Join(unix.SetNonblock(fd, false), unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &patience)))
			return unix.Read(fd, make([]byte, 8))
		})
		if time.Since(start) >= nettest.Patience {
			t.Error("the read waited for more")
		}
	})
}

const runLength, segmentSize = 5, 100

// runSender returns a function that sends a GSO batch, which veth delivers in one piece.
func runSender(t *testing.T, pair *testenv.Pair) func() error {
	client := nettest.DialUDP(t, pair.B.Host, v4.Addr(pair.A, port))
	onSocket(t, client, func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_UDP, unix.UDP_SEGMENT, segmentSize) })
	return func() error { _, err := client.Write(make([]byte, runLength*segmentSize)); return err }
}

func TestFileAfterCloseReadPassesNoMergedDatagrams(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	e, sendRun := dgramtest.Listen(t, pair.A.Host, merging(pair.A), v4.Addr(pair.A, port)), runSender(t, pair)
	check(t, sendRun())
	time.Sleep(moment)
	check(t, e.CloseRead())
	check(t, sendRun())
	time.Sleep(moment)
	successor := inherit(t, e)
	for _, c := range []net.PacketConn{e, successor} {
		for range runLength {
			if got, _ := nettest.Read(t, c); len(got) != segmentSize {
				t.Fatalf("a %T read %d bytes", c, len(got))
			}
		}
	}
	_, err := e.Read(make([]byte, 8))
	wantErr(t, err, io.EOF)
}

func TestCloseReadLeavesASuccessorsUDPGROOn(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	e := dgramtest.Listen(t, pair.A.Host, kernelOnly, v4.Addr(pair.A, port))
	successor := inherit(t, e)
	onSocket(t, successor, func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_UDP, unix.UDP_GRO, 1) })
	check(t, e.CloseRead())
	if socketOption(t, successor, unix.SOL_UDP, unix.UDP_GRO) == 0 {
		t.Error("UDP_GRO is off")
	}
}

func TestFileMergesNothingForABusyReader(t *testing.T) {
	const rounds, window = 1000, 8 * runLength
	pair := nettest.Pair(t, testenv.Options{})
	e, sendRun := dgramtest.Listen(t, pair.A.Host, merging(pair.A), v4.Addr(pair.A, port)), runSender(t, pair)
	var stop atomic.Bool
	defer stop.Store(true)
	got, merged := 0, 0
	count := func(m dgram.Message) {
		if got += len(m.Data) / segmentSize; len(m.Data) != segmentSize {
			merged++
		}
	}
	// Reading right after each send makes the race likely, with only two cores.
	traffic := background(func() (err error) {
		for sent := 0; err == nil && !stop.Load(); {
			if sent < got+window {
				sent, err = sent+runLength, sendRun()
			}
			if err == nil {
				_, err = e.TryRecv(count)
			}
		}
		return err
	})
	for range rounds {
		check(t, e.Control(func(fd uintptr) { check(t, unix.SetsockoptInt(int(fd), unix.SOL_UDP, unix.UDP_GRO, 1)) }))
		file, err := e.File()
		check(t, err)
		check(t, file.Close())
	}
	stop.Store(true)
	if check(t, await(t, traffic)); merged > 0 || got == 0 {
		t.Errorf("%d batches were read as one datagram, among %d datagrams", merged, got)
	}
}
