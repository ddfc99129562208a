package capture

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net/netip"
	"slices"
	"sync"

	"github.com/xdpfab/xdpfab/internal/layer"
)

// maxListeners bounds the memory that a Tap's backlogs can take.
const maxListeners = 4

// ErrCrowded refuses a Tap's next listener.
var ErrCrowded = fmt.Errorf("%d captures of it are running already: end one", maxListeners)

// Tap is a layer that records, as Wrap does, for listeners that come and go.
type Tap struct {
	recorder
	mu sync.Mutex // held to replace outs
}

// NewTap returns a tap on inner that nobody listens to yet.
func NewTap(inner layer.Layer, tos, ttl uint8) *Tap {
	return &Tap{recorder: recorder{Layer: inner, tos: tos, ttl: ttl}}
}

// Reader keeps inner's short way open while nobody listens. A Read that is waiting when
// a listener comes would hide its datagram, so it takes that way only for what has arrived.
func (t *Tap) Reader() layer.Reader { return tapReader{t, layer.ByReceive(t)} }

type tapReader struct {
	t    *Tap
	slow layer.Reader
}

func (r tapReader) Read(p []byte) (int, netip.AddrPort, error) {
	if c, ok := r.t.Layer.(layer.ReadAheader); ok && r.t.outs.Load() == nil {
		if n, from, ok := c.ReadReady(p); ok {
			return n, from, nil
		}
	}
	return r.slow.Read(p)
}

// SendSegments keeps inner's short way open while nobody listens.
func (t *Tap) SendSegments(p []byte, size int, to layer.Dest) int {
	if c, ok := t.Layer.(layer.Segmenter); ok && t.outs.Load() == nil {
		return c.SendSegments(p, size, to)
	}
	return 0
}

// Record writes a stream for a Reader to w, until ctx ends or w fails. It returns
// once w has taken all that was recorded, so the caller unblocks w if it cannot wait.
func (t *Tap) Record(ctx context.Context, w io.Writer) error {
	out, err := t.join(w)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
	case <-out.done:
	}
	t.leave(out)
	return out.close(math.MaxInt64)
}

func (t *Tap) join(w io.Writer) (*stream, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var outs []*stream
	if old := t.outs.Load(); old != nil {
		outs = slices.Clone(*old)
	}
	if len(outs) == maxListeners {
		return nil, ErrCrowded
	}
	out := newStream(w, true)
	outs = append(outs, out)
	t.outs.Store(&outs)
	// Whoever has read the file header misses nothing that follows.
	go out.run(func() {})
	return out, nil
}

func (t *Tap) leave(out *stream) {
	t.mu.Lock()
	defer t.mu.Unlock()
	outs := slices.DeleteFunc(slices.Clone(*t.outs.Load()), func(s *stream) bool { return s == out })
	if len(outs) == 0 {
		t.outs.Store(nil)
	} else {
		t.outs.Store(&outs)
	}
}

// Reader splits what Record wrote into its records.
type Reader struct {
	in     *bufio.Reader
	record []byte
}

var errNoCapture = errors.New("what it sends is no capture")

// NewReader reads the file header.
func NewReader(r io.Reader) (*Reader, error) {
	in, header := bufio.NewReaderSize(r, 64<<10), make([]byte, len(FileHeader()))
	if _, err := io.ReadFull(in, header); err != nil {
		return nil, err
	}
	if !bytes.Equal(header, FileHeader()) {
		return nil, errNoCapture
	}
	return &Reader{in: in, record: make([]byte, recordHeaderLen)}, nil
}

// Next returns either a record with its header, valid until the next call, or the
// number of records that were left out here.
func (r *Reader) Next() (record []byte, missed uint64, err error) {
	r.record = r.record[:recordHeaderLen]
	if _, err := io.ReadFull(r.in, r.record); err != nil {
		return nil, 0, err
	}
	size := binary.LittleEndian.Uint32(r.record[8:])
	switch {
	case size == 0:
		return nil, uint64(binary.LittleEndian.Uint32(r.record[12:])), nil
	case size > snapLen:
		return nil, 0, errNoCapture
	}
	r.record = slices.Grow(r.record, int(size))[:recordHeaderLen+size]
	if _, err := io.ReadFull(r.in, r.record[recordHeaderLen:]); err != nil {
		return nil, 0, io.ErrUnexpectedEOF
	}
	return r.record, 0, nil
}

// Buffered reports whether more has arrived than Next has returned.
func (r *Reader) Buffered() bool { return r.in.Buffered() > 0 }
