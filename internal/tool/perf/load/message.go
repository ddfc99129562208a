package load

import (
	"encoding/binary"
	"time"

	"github.com/xdpfab/xdpfab/internal/tool/perf/transport"
)

const (
	// MinSize is the room for a message's number.
	MinSize = 8
	// timedSize has room for the sender's clock too.
	timedSize = 16
)

func greeting(size transport.Size) [][]byte { return [][]byte{make([]byte, size.Of(0))} }

// number returns the number of a message of the right size.
func number(p []byte, size transport.Size) (seq uint64, ok bool) {
	if len(p) < MinSize {
		return 0, false
	}
	if seq = binary.LittleEndian.Uint64(p); len(p) != size.Of(seq) {
		return 0, false
	}
	return seq, true
}

// clock returns when a numbered message left, or 0 if it does not say.
func clock(p []byte, size transport.Size) time.Duration {
	if size.Min < timedSize {
		return 0
	}
	return time.Duration(binary.LittleEndian.Uint64(p[MinSize:]))
}

// batch is a sender's buffer, and the messages that lie end to end in it.
type batch struct {
	size     transport.Size
	buf      []byte
	messages [][]byte
}

func newBatch(size transport.Size, n int) *batch {
	b := &batch{size, make([]byte, n*size.Max), make([][]byte, n)}
	for i := range n {
		b.messages[i] = b.buf[i*size.Max : (i+1)*size.Max]
	}
	return b
}

// fill returns the n messages after number last, which leave at now. They are
// good until the next call.
func (b *batch) fill(last uint64, n int, now time.Duration) [][]byte {
	messages := b.messages[:n]
	if b.size.Mixed() {
		rest := b.buf
		for i := range messages {
			length := b.size.Of(last + 1 + uint64(i))
			messages[i], rest = rest[:length], rest[length:]
		}
	}
	timed := b.size.Min >= timedSize
	for _, p := range messages {
		last++
		binary.LittleEndian.PutUint64(p, last)
		if timed {
			binary.LittleEndian.PutUint64(p[MinSize:], uint64(max(now, 1)))
		}
	}
	return messages
}
