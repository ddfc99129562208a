package live

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

// A model knows what an endpoint has promised so far.
type model struct {
	e       *dgram.Endpoint
	to      netip.AddrPort
	tap     *nettest.Tap
	sink    *net.UDPConn
	sends   []*attempt // by the number in the payload
	bySeq   []*attempt // the accepted ones, from seq 1
	refuses error      // what every send must now get, if anything

	run            trial
	pair           *testenv.Pair
	earlierDrops   uint64 // what the interface had dropped before the endpoint opened
	flushesByTimer bool

	path     dgram.Path
	rival    *dgram.Endpoint // has the only place on the interface, if not nil
	unfilter func()          // undoes the source filter, if that is on
	detached bool            // at some time
}

type attempt struct {
	data      []byte
	seq       uint64 // 0 if refused
	requested bool
	done      *dgram.Completion
	onWire    bool // the tap saw it whole
	received  bool // by the peer's socket, which also gets what left in fragments
}

// inTime fails the run if fn hangs.
func inTime(t *rapid.T, what string, fn func() error) error {
	select {
	case err := <-background(fn):
		return err
	case <-time.After(nettest.Patience):
		t.Fatalf("%s hangs", what)
		return nil
	}
}

func (m *model) send(t *rapid.T) {
	size := rapid.SampledFrom([]int{8, 8, 64, 1300, 1450, 2000}).Draw(t, "size")
	flags := rapid.SampledFrom([]dgram.Flags{0, dgram.More, dgram.More, dgram.DontWait, dgram.More | dgram.DontWait}).Draw(t, "flags")
	if rapid.Bool().Draw(t, "requested") {
		flags |= dgram.TransmitComplete
	}
	for range rapid.SampledFrom([]int{1, 3, 31, 100}).Draw(t, "count") {
		a := &attempt{data: bytes.Repeat([]byte{byte(len(m.sends))}, size), requested: flags&dgram.TransmitComplete != 0}
		binary.BigEndian.PutUint64(a.data, uint64(len(m.sends)))
		m.sends = append(m.sends, a)
		err := inTime(t, "SendTo", func() (err error) {
			a.seq, err = m.e.SendTo(a.data, m.to, flags)
			return err
		})
		is := func(target error) bool { return errors.Is(err, target) }
		switch {
		case err == nil && m.refuses == nil && size < 1500 && a.seq == uint64(len(m.bySeq)+1):
			m.bySeq = append(m.bySeq, a)
		case err == nil || a.seq != 0:
			t.Fatalf("after %d accepted, %d bytes got seq %d and %v; due: %v", len(m.bySeq), size, a.seq, err, m.refuses)
		case is(m.refuses), is(unix.EMSGSIZE) && size > 1200, is(dgram.ErrAgain) && flags&dgram.DontWait != 0:
		case m.refuses == nil && (is(unix.ENETDOWN) || is(unix.ENETUNREACH)): // news of a repair takes a moment
		default:
			t.Fatalf("%d bytes were refused with %v; due: %v", size, err, m.refuses)
		}
	}
}

// observe takes in the completions and the wire, and checks one against the other.
func (m *model) observe(t *rapid.T) {
	buf := make([]dgram.Completion, 64)
	for n := m.e.Completions(buf); n > 0; n = m.e.Completions(buf) {
		for _, c := range buf[:n] {
			if c.Seq == 0 && c.Err != nil && !errors.Is(c.Err, dgram.ErrOverrun) {
				continue // the network's word
			}
			if c.Seq == 0 || c.Seq > uint64(len(m.bySeq)) {
				t.Fatalf("%+v belongs to none of %d datagrams", c, len(m.bySeq))
			}
			a := m.bySeq[c.Seq-1]
			if a.done != nil || c.Err == nil && !a.requested || c.Peer != m.to {
				t.Fatalf("got %+v after %+v; requested: %v", c, a.done, a.requested)
			}
			a.done = &c
		}
	}
	for _, p := range seen(m.tap) {
		once(t, &m.attemptOf(t, p.data).onWire, p.data)
	}
	for _, data := range unread(m.run, m.sink) {
		once(t, &m.attemptOf(t, data).received, data)
	}
	for _, a := range m.sends {
		if a.arrived() && (a.seq == 0 || a.failed()) {
			t.Fatalf("seq %d is on the wire, though it was refused or ended in %+v", a.seq, a.done)
		}
	}
}

func (m *model) attemptOf(t *rapid.T, data []byte) *attempt {
	n := binary.BigEndian.Uint64(data)
	if n >= uint64(len(m.sends)) || !bytes.Equal(data, m.sends[n].data) {
		t.Fatalf("a damaged datagram is on the wire: %d bytes %.16x", len(data), data)
	}
	return m.sends[n]
}

// once sets seen, which must not be set yet.
func once(t *rapid.T, seen *bool, data []byte) {
	if *seen {
		t.Fatalf("a repeated datagram is on the wire: %d bytes %.16x", len(data), data)
	}
	*seen = true
}

// unread returns the datagrams that c has now, without waiting.
func unread(t testing.TB, c *net.UDPConn) (all [][]byte) {
	t.Helper()
	raw, err := c.SyscallConn()
	check(t, err)
	check(t, raw.Control(func(fd uintptr) {
		for buf := make([]byte, 2048); err == nil; {
			var n int
			if n, _, err = unix.Recvfrom(int(fd), buf, unix.MSG_DONTWAIT); err == nil {
				all = append(all, bytes.Clone(buf[:n]))
			}
		}
	}))
	if !errors.Is(err, unix.EAGAIN) {
		t.Fatal(err)
	}
	return all
}

func (a *attempt) arrived() bool { return a.onWire || a.received }

func (a *attempt) unconfirmed() bool {
	return a.done != nil && errors.Is(a.done.Err, dgram.ErrUnconfirmed)
}
func (a *attempt) failed() bool { return a.done != nil && a.done.Err != nil && !a.unconfirmed() }

// end calls a closing method, whose error may be that of a datagram.
func (m *model) end(t *rapid.T, what string, fn func() error, refuses error) {
	closed := errors.Is(m.refuses, net.ErrClosed)
	if err := inTime(t, what, fn); errors.Is(err, net.ErrClosed) != closed {
		t.Fatalf("%s returned %v; closed before: %v", what, err, closed)
	}
	if !closed {
		m.refuses = refuses
	}
	m.settled(t)
}

// settled checks that every datagram has its outcome, and that the counters agree.
func (m *model) settled(t *rapid.T) {
	m.observe(t)
	want := dgram.Stats{Accepted: uint64(len(m.bySeq))}
	for _, a := range m.bySeq {
		switch {
		case a.requested && a.done == nil:
			t.Fatalf("seq %d never got the completion that it asked for", a.seq)
		case a.failed():
			want.Failed++
		case a.unconfirmed():
			want.Unconfirmed++
		default:
			want.Transmitted++
		}
	}
	s := m.e.Stats()
	if got := (dgram.Stats{Accepted: s.Accepted, Transmitted: s.Transmitted, Failed: s.Failed, Unconfirmed: s.Unconfirmed}); got != want {
		t.Fatalf("stats are %+v, but the completions say %+v", s, want)
	}
	m.accountForLoss(t)
}
