package xdp_test

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/bpf"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
	"github.com/xdpfab/xdpfab/xdp"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const frameSize, ringSize = 2048, 4

var small = xdp.UMEMConfig{Frames: 16, FrameSize: frameSize, Fill: 16, Completion: 16}

func newUMEM(t *testing.T, l *testenv.Link) *xdp.UMEM {
	t.Helper()
	u := nettest.In(t, l.Host, func() (*xdp.UMEM, error) { return xdp.NewUMEM(small) })
	t.Cleanup(func() { _ = u.Close() }) // the test may have closed it
	return u
}

func open(t *testing.T, l *testenv.Link, how func(size int) (*xdp.Socket, error)) *xdp.Socket {
	t.Helper()
	s := nettest.In(t, l.Host, func() (*xdp.Socket, error) { return how(ringSize) })
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// frame is a broadcast of the EtherType for experiments.
func frame(number uint32) []byte {
	header := []byte{255, 255, 255, 255, 255, 255, 2, 0, 0, 0, 0, 1, 0x88, 0xb5}
	return append(header, bytes.Repeat([]byte{byte(number)}, 50+int(number))...)
}

// post publishes frame(i) as entry i.
func post(u *xdp.UMEM, tx *xdp.Socket, i uint32) {
	addr := uint64(i%ringSize) * frameSize
	*tx.Ring.At(i) = xdp.Desc{Addr: addr, Len: uint32(copy(u.Mem[addr:], frame(i)))}
	tx.Ring.Publish(i + 1)
}

// next returns the test's frames at the tap, once there are any.
func next(t *testing.T, tap *nettest.Tap) (frames [][]byte) {
	t.Helper()
	nettest.Until(t, "a frame", func() bool {
		frames = slices.DeleteFunc(tap.Frames(), func(f []byte) bool { return !bytes.HasPrefix(f, frame(0)[:14]) })
		return len(frames) > 0
	})
	return frames
}

func TestFramesLeaveAndComplete(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	tap, u := nettest.NewTap(t, p.B), newUMEM(t, p.A)
	nettest.Check(t, u.Bind(p.A.Index, 0, xdp.Mode{}))
	tx := open(t, p.A, u.OpenTX)
	for i := range uint32(3 * small.Completion) {
		post(u, tx, i)
		nettest.Check(t, tx.Kick())
		if got := next(t, tap); len(got) != 1 || !bytes.Equal(got[0], frame(i)) {
			t.Fatalf("frame %d arrived as %x", i, got)
		}
		nettest.Until(t, "the completion", func() bool { return u.Completion.Produced() == i+1 })
		if addr := *u.Completion.At(i); addr != tx.Ring.At(i).Addr || tx.Ring.Consumed() != i+1 {
			t.Fatalf("frame %d completed with the address %d, and %d are consumed", i, addr, tx.Ring.Consumed())
		}
		u.Completion.Release(i + 1)
	}
}

func TestCloseWithdrawsWhatADeadLinkRefused(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	tap, u := nettest.NewTap(t, p.B), newUMEM(t, p.A)
	nettest.Check(t, u.Bind(p.A.Index, 0, xdp.Mode{}))
	tx := open(t, p.A, u.OpenTX)
	nettest.Check(t, p.A.Down())
	post(u, tx, 0)
	post(u, tx, 1)
	if err := tx.Kick(); !errors.Is(err, unix.ENETDOWN) {
		t.Fatalf("Kick gave %v, want ENETDOWN", err)
	}
	nettest.Check(t, tx.Close())
	nettest.Check(t, p.A.Up())

	tx = open(t, p.A, u.OpenTX)
	post(u, tx, 0)
	nettest.Check(t, tx.Kick())
	if got := next(t, tap); len(got) != 1 {
		t.Fatalf("%d frames arrived, want that of the new socket alone", len(got))
	}
}

func TestAFullRXRingCountsItsDrops(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	u := newUMEM(t, p.A)
	for i := range uint32(small.Frames) {
		*u.Fill.At(i) = uint64(i) * frameSize
	}
	u.Fill.Publish(uint32(small.Frames))
	nettest.Check(t, u.Bind(p.A.Index, 0, xdp.Mode{}))
	rx := open(t, p.A, u.OpenRX)

	program, err := bpf.Load(1)
	nettest.Check(t, err)
	defer program.Close()
	local := nettest.IPv4.Addr(p.A, 9)
	nettest.Check(t, p.A.Host.Do(func() error { return program.Attach(p.A.Index, false) }))
	nettest.Check(t, program.Register(0, rx.FD()))
	nettest.Check(t, program.Steer(bpf.Rule{Local: local, MAC: [6]byte(nettest.In(t, p.A.Host, p.A.MAC)), Queues: 1, MaxFrame: 1514}))

	const excess = 3
	peer := nettest.DialUDP(t, p.B.Host, local)
	for i := range uint32(ringSize + excess) {
		_, err := peer.Write(frame(i))
		nettest.Check(t, err)
	}
	nettest.Until(t, "a full ring and the drops", func() bool {
		n, err := rx.Dropped()
		nettest.Check(t, err)
		return n == excess && rx.Ring.Produced() == ringSize
	})
	const headers = 14 + 20 + 8
	for i, d := range rx.Ring.Span(0, ringSize) {
		if got := u.Mem[d.Addr:][headers:d.Len]; !bytes.Equal(got, frame(uint32(i))) {
			t.Errorf("datagram %d arrived as %x", i, got)
		}
	}
}

func TestBindMayBeTriedAgain(t *testing.T) {
	nettest.NoLeaks(t)
	p := nettest.Pair(t, testenv.Options{})
	first, second := newUMEM(t, p.A), newUMEM(t, p.A)
	if err := first.Bind(p.A.Index, 0, xdp.Mode{ZeroCopy: true}); !errors.Is(err, unix.EOPNOTSUPP) {
		t.Fatalf("zero-copy on veth gave %v, want EOPNOTSUPP", err)
	}
	nettest.Check(t, first.Bind(p.A.Index, 0, xdp.Mode{}))
	if err := second.Bind(p.A.Index, 0, xdp.Mode{}); !errors.Is(err, unix.EBUSY) {
		t.Fatalf("a second UMEM on the queue gave %v, want EBUSY", err)
	}
	nettest.Check(t, first.Close())
	nettest.Until(t, "the queue is free", func() bool { return second.Bind(p.A.Index, 0, xdp.Mode{}) == nil })
	if err := first.Close(); !errors.Is(err, os.ErrClosed) {
		t.Errorf("a second Close gave %v", err)
	}
}

func TestMistakesGetARemedy(t *testing.T) {
	nettest.NoLeaks(t)
	p := nettest.Pair(t, testenv.Options{})
	want := func(remedy string, err error) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), remedy) {
			t.Errorf("got %v, want an error with %q", err, remedy)
		}
	}
	for c, remedy := range map[xdp.UMEMConfig]string{
		{Frames: 0, FrameSize: 2048, Fill: 4, Completion: 4}: "use 1 to",
		{Frames: 4, FrameSize: 1500, Fill: 4, Completion: 4}: "2048 or 4096",
		{Frames: 4, FrameSize: 2048, Fill: 3, Completion: 4}: "power of two",
		{Frames: 4, FrameSize: 2048, Fill: 4}:                "power of two",
	} {
		_, err := xdp.NewUMEM(c)
		want(remedy, err)
	}
	u := newUMEM(t, p.A)
	_, err := u.OpenTX(ringSize)
	want("call Bind first", err)
	nettest.Check(t, u.Bind(p.A.Index, 0, xdp.Mode{}))
	_, err = u.OpenRX(-1)
	want("power of two", err)
}
