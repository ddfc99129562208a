package soak

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/testenv"
)

const (
	batch = 32
	// window keeps a sender from overrunning the receiver's ring.
	window = 1024
)

// A set holds datagram numbers. It has its full size from the start, so that it
// hides no growth of the endpoints' memory.
type set []uint64

func newSet(limit uint64) set {
	s := make(set, limit/64+1)
	for i := range s {
		s[i] = 1
	}
	clear(s) // the pages are now resident
	return s
}

func (s set) has(n uint64) bool { return s[n/64]&(1<<(n%64)) != 0 }

// add reports whether n is new.
func (s set) add(n uint64) bool {
	fresh := !s.has(n)
	s[n/64] |= 1 << (n % 64)
	return fresh
}

// A span is the datagrams that one fault can have touched: those after one number
// and up to another. It has the counts of the time that the fault took.
type span struct {
	after, upTo uint64
	resolves    bool // the fault has made the kernel look for the next hop again
	counts
}

// A stream is one direction. A datagram's number is its seq.
type stream struct {
	from, to  *dgram.Endpoint
	out, into *testenv.Link
	noise     []byte // what payloads are cut from; each direction has its own
	limit     uint64

	accepted, highest atomic.Uint64
	faulty            atomic.Bool
	progress          chan struct{}
	sending           sync.Mutex // held for each batch

	failed, unconfirmed set      // the sender's
	refused             uint64   // the sender's
	received            set      // the receiver's
	late                []uint64 // the receiver's: those that a later one had overtaken
	faults              []span   // the injector's
}

func newStream(from, to *dgram.Endpoint, out, into *testenv.Link, limit uint64) *stream {
	return &stream{
		from: from, to: to, out: out, into: into, limit: limit, noise: noise(), progress: make(chan struct{}, 1),
		failed: newSet(limit), unconfirmed: newSet(limit), received: newSet(limit),
	}
}

func noise() []byte {
	b := make([]byte, 1<<16+1400)
	_, _ = rand.Read(b) // never fails
	return b
}

// body is what follows the number n. One in 16 is up to 1400 bytes, the rest up to 128.
func (s *stream) body(n uint64) []byte {
	h := n * 0x9e3779b97f4a7c15 >> 24
	size := h >> 20 % 121
	if h>>16%16 == 0 {
		size = h >> 20 % 1393
	}
	return s.noise[uint16(h):][:size]
}

// send runs until ctx ends.
func (s *stream) send(ctx context.Context) error {
	buf, done := make([]byte, 0, 1400), make([]dgram.Completion, 256)
	timer := time.NewTimer(0)
	for ctx.Err() == nil {
		if s.accepted.Load()+batch >= s.limit {
			return errors.New("the faults outlast the room for numbers")
		}
		if err := cmp.Or(s.sendBatch(buf), s.reap(done)); err != nil {
			return err
		}
		s.pace(ctx, timer)
	}
	return nil
}

func (s *stream) sendBatch(buf []byte) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	n := s.accepted.Load() + 1
	for end := n + batch; n < end; n++ {
		seq, err := s.from.Send(append(binary.BigEndian.AppendUint64(buf, n), s.body(n)...), dgram.More)
		if linkDown(err) {
			s.refused++
			time.Sleep(time.Millisecond)
			break
		}
		if err != nil || seq != n {
			return errors.Join(fmt.Errorf("datagram %d got seq %d", n, seq), err)
		}
	}
	s.from.Flush()
	s.accepted.Store(n - 1)
	return nil
}

func linkDown(err error) bool {
	return errors.Is(err, unix.ENETDOWN) || errors.Is(err, unix.ENETUNREACH)
}

// pace waits for the receiver. Under a fault it lets a batch through now and
// then, because those in flight may never arrive.
func (s *stream) pace(ctx context.Context, timer *time.Timer) {
	for s.accepted.Load() > s.highest.Load()+window && ctx.Err() == nil {
		timer.Reset(2 * time.Millisecond)
		select {
		case <-s.progress:
		case <-timer.C:
			if s.faulty.Load() {
				return
			}
		}
	}
}

func (s *stream) reap(buf []dgram.Completion) error {
	for n := s.from.Completions(buf); n > 0; n = s.from.Completions(buf) {
		for _, c := range buf[:n] {
			switch {
			case c.Err == nil || errors.Is(c.Err, dgram.ErrOverrun) || c.Seq > s.accepted.Load():
				return fmt.Errorf("unexpected completion %+v", c)
			case c.Seq == 0: // the network's word, about no datagram
			case s.failed.has(c.Seq) || s.unconfirmed.has(c.Seq):
				return fmt.Errorf("second outcome %+v", c)
			case errors.Is(c.Err, dgram.ErrUnconfirmed):
				s.unconfirmed.add(c.Seq)
			default:
				s.failed.add(c.Seq)
			}
		}
	}
	return nil
}

// receive runs until the endpoint is closed.
func (s *stream) receive() (wrong error) {
	var highest uint64
	take := func(m dgram.Message) {
		var n uint64
		if len(m.Data) >= 8 {
			n = binary.BigEndian.Uint64(m.Data)
		}
		switch {
		case n == 0 || n > s.limit || !bytes.Equal(m.Data[8:], s.body(n)):
			wrong = fmt.Errorf("corrupt datagram %x", m.Data)
		case !s.received.add(n):
			wrong = fmt.Errorf("datagram %d arrived twice", n)
		case n < highest:
			s.late = append(s.late, n)
		}
		highest = max(highest, n)
	}
	for wrong == nil {
		_, err := s.to.Recv(take)
		switch {
		case errors.Is(err, net.ErrClosed):
			return wrong
		case err != nil && !errors.Is(err, unix.EHOSTUNREACH):
			return err
		}
		s.highest.Store(highest)
		select {
		case s.progress <- struct{}{}:
		default:
		}
	}
	return wrong
}
