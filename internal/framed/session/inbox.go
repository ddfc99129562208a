package session

import (
	"encoding/binary"
	"net/netip"

	"github.com/xdpfab/xdpfab/internal/framed/wire"
)

const (
	chunkSize = 128 << 10 // holds the longest datagram
	minChunks = 32
	// recordSize precedes each body in a chunk: seq, length, type, and marks.
	recordSize = 8 + 2 + 1 + 1
	ecnMask    = 3
	kernelMark = 4
)

// chunk holds received packets back to back.
type chunk struct {
	buf   []byte
	read  int // offset of the next record
	users int // the inbox, and each batch that points into buf
}

// inbox holds what has arrived and is unread. It copies the packets, so that an
// application that holds a batch for long does not hold the link's receive ring,
// which control packets need too.
type inbox struct {
	chunks    queue[*chunk]
	spare     pool[*chunk]
	maxChunks int
	unread    int // messages
	local     netip.Addr
	current   cursor

	batches      pool[*Batch]
	lent         int    // batches taken and not yet returned
	highestTaken uint64 // the highest seq that Take has returned
}

// cursor is what is left of the packet being read, which is in the first chunk.
type cursor struct {
	body  []byte
	seq   uint64
	kind  wire.Type
	marks uint8
	more  bool
}

// put reports whether there was room.
func (in *inbox) put(p *wire.Packet, ecn uint8, kernel bool) bool {
	if in.chunks.len() == 0 || len((*in.chunks.last()).buf)+recordSize+len(p.Body) > chunkSize {
		if in.chunks.len() == in.maxChunks {
			return false
		}
		c := in.spare.get()
		if c == nil {
			c = &chunk{buf: make([]byte, 0, chunkSize)}
		}
		c.users = 1
		in.chunks.push(c)
	}
	marks := ecn & ecnMask
	if kernel {
		marks |= kernelMark
	}
	c := *in.chunks.last()
	b := binary.NativeEndian.AppendUint64(c.buf, p.Word)
	b = binary.NativeEndian.AppendUint16(b, uint16(len(p.Body)))
	c.buf = append(append(b, byte(p.Type), marks), p.Body...)
	in.unread += p.Count
	return true
}

// advance makes sure that the cursor has a message, if c has one left.
func (in *inbox) advance(c *chunk) bool {
	if !in.current.more && c.read < len(c.buf) {
		b := c.buf[c.read:]
		end := recordSize + int(binary.NativeEndian.Uint16(b[8:]))
		in.current = cursor{b[recordSize:end], binary.NativeEndian.Uint64(b), wire.Type(b[10]), b[11], true}
		c.read += end
	}
	return in.current.more
}

func (in *inbox) release(c *chunk) {
	if c.users--; c.users == 0 {
		c.buf, c.read = c.buf[:0], 0
		in.spare.put(c)
	}
}
