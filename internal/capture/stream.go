package capture

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/internal/packet"
)

const (
	// backlog bounds the records that wait for the writer.
	backlog = 16 << 20

	magicNanoseconds = 0xa1b23c4d
	snapLen          = 1 << 18
	linkTypeRaw      = 101 // packets start at the IP header
	recordHeaderLen  = 16
	ethernetLen      = 14
	putRoom          = 128 // what Header.Put may write besides the payload
)

// writers is the set of writers in use. Two streams in one writer would corrupt
// each other.
var writers sync.Map

// stream buffers pcap records, and writes them from a goroutine of its own so that
// traffic never waits for the writer.
type stream struct {
	w    io.Writer
	done chan struct{}
	// notesGaps has the stream say how many records it left out, in a record with
	// no bytes, whose original length is that number. Only a Reader understands it.
	notesGaps bool

	mu      sync.Mutex
	changed sync.Cond
	pending []byte
	missed  uint64
	closed  bool
	err     error
}

// FileHeader returns what a pcap stream starts with.
func FileHeader() []byte {
	const version = 4<<16 | 2 // 2.4
	return appendFields(nil, magicNanoseconds, version, 0, 0, snapLen, linkTypeRaw)
}

func appendFields(b []byte, fields ...uint32) []byte {
	for _, field := range fields {
		b = binary.LittleEndian.AppendUint32(b, field)
	}
	return b
}

// newStream returns a stream that writes nothing before run.
func newStream(w io.Writer, notesGaps bool) *stream {
	s := &stream{w: w, done: make(chan struct{}), notesGaps: notesGaps, pending: FileHeader()}
	s.changed.L = &s.mu
	return s
}

// run writes until the stream ends or fails, and then calls release.
func (s *stream) run(release func()) {
	defer close(s.done)
	defer release()
	s.drain()
}

// claim reserves w for one stream, until release.
func claim(w io.Writer) (release func(), err error) {
	if w == io.Discard || !reflect.ValueOf(w).Comparable() {
		return func() {}, nil
	}
	if _, taken := writers.LoadOrStore(w, nil); taken {
		return nil, fmt.Errorf("another endpoint writes to Config.Capture: give each its own writer: %w", syscall.EINVAL)
	}
	return func() { writers.Delete(w) }, nil
}

func (s *stream) add(at time.Time, h *packet.Header, payload []byte, ecn uint8) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.err != nil {
		return
	}
	if len(s.pending) >= backlog {
		s.missed++
		return
	}
	start := len(s.pending)
	s.pending = slices.Grow(s.pending, recordHeaderLen+putRoom+len(payload))
	record := s.pending[start:cap(s.pending)]
	// Put builds an Ethernet frame. It is placed so that the record's header
	// overwrites the Ethernet header, and the IP packet remains.
	size := h.Put(record[recordHeaderLen-ethernetLen:], payload, ecn) - ethernetLen
	for i, field := range [...]uint32{uint32(at.Unix()), uint32(at.Nanosecond()), uint32(size), uint32(size)} {
		binary.LittleEndian.PutUint32(record[4*i:], field)
	}
	s.pending = s.pending[:start+recordHeaderLen+size]
	s.changed.Signal()
}

// drain writes whole records until the stream ends or fails.
func (s *stream) drain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	var chunk []byte
	for s.err == nil {
		if len(s.pending) == 0 {
			if s.closed {
				return
			}
			s.changed.Wait()
			continue
		}
		chunk, s.pending = s.pending, chunk[:0]
		for s.notesGaps && s.missed > 0 {
			n := min(s.missed, math.MaxUint32)
			chunk, s.missed = appendFields(chunk, 0, 0, 0, uint32(n)), s.missed-n
		}
		s.mu.Unlock()
		n, err := s.w.Write(chunk)
		s.mu.Lock()
		if err == nil && n < len(chunk) {
			err = io.ErrShortWrite
		}
		if s.err == nil {
			s.err = err
		}
	}
}

var errStalled = errors.New("its writer is blocked: use a faster one, or raise Config.Linger")

// close waits up to timeout for the pending records to be written. No Write starts
// after it has returned. The first call returns an error if records are missing.
func (s *stream) close(timeout time.Duration) error {
	s.mu.Lock()
	again := s.closed
	s.closed = true
	s.changed.Signal()
	s.mu.Unlock()
	if again {
		return nil
	}
	var stalled error
	select {
	case <-s.done:
	case <-time.After(timeout):
		stalled = errStalled
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.err = stalled
	}
	switch {
	case s.err != nil:
		return IncompleteError{fmt.Errorf("the capture is incomplete: %w", s.err)}
	case s.missed > 0:
		return IncompleteError{fmt.Errorf("the capture lacks %d datagrams: its writer was too slow", s.missed)}
	}
	return nil
}

// IncompleteError is how Close and Abort say that the capture lacks records.
type IncompleteError struct{ error }

func (e IncompleteError) Unwrap() error { return e.error }
